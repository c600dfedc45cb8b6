package slice_test

import (
	"reflect"
	"strconv"
	"testing"

	"github.com/csiward/csiward/internal/slice"
)

func TestResults(t *testing.T) {
	items, odd := []int{2, 3, 2, 1}, func(n int) bool { return n%2 == 1 }
	for name, c := range map[string]struct{ got, want any }{
		"Map":            {slice.Map(items, strconv.Itoa), []string{"2", "3", "2", "1"}},
		"Map of none":    {slice.Map(nil, strconv.Itoa), []string{}},
		"Filter":         {slice.Filter(items, odd), []int{3, 1}},
		"Filter to none": {slice.Filter(items[:1], odd), []int(nil)},
		"Find":           {slice.Find(items, odd), 3},
		"Find none":      {slice.Find(items[:1], odd), 0},
		"Distinct":       {slice.Distinct(items), []int{2, 3, 1}},
		"the argument":   {items, []int{2, 3, 2, 1}},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %#v, want %#v", name, c.got, c.want)
		}
	}
}
