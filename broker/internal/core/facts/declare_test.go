package facts

import (
	"reflect"
	"strings"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

func TestEveryFactIsDeclaredOnce(t *testing.T) {
	declared := map[policy.Fact]int{}
	for _, d := range All {
		declared[d.Fact]++
	}
	for number, name := range policy.Fact_name {
		if want := min(int(number), 1); declared[policy.Fact(number)] != want {
			t.Errorf("%s is declared %d times in All; declare it %d times", name, declared[policy.Fact(number)], want)
		}
	}
}

func TestEveryFieldOfFactsBelongsToAFact(t *testing.T) {
	for field := range reflect.TypeFor[policy.Facts]().Fields() {
		if d, _ := Find("Facts." + ProtoName(field)); field.IsExported() && d.Fact == 0 {
			t.Errorf("add Facts.%s to the fields of its fact in All", ProtoName(field))
		}
	}
}

func TestEveryDeclaredFieldIsInTheABI(t *testing.T) {
	inABI := map[string]bool{}
	var visit func(reflect.Type)
	visit = func(message reflect.Type) {
		for message.Kind() == reflect.Pointer || message.Kind() == reflect.Slice || message.Kind() == reflect.Map {
			message = message.Elem()
		}
		if message.Kind() == reflect.Struct {
			for field := range message.Fields() {
				inABI[message.Name()+"."+ProtoName(field)] = true
				visit(field.Type)
			}
		}
	}
	visit(reflect.TypeFor[policy.Event]())
	for _, d := range All {
		for _, field := range d.Fields {
			if !inABI[field.Name] || field.Calls.Has == nil {
				t.Errorf("%s of %s is not a field of an event, or names no calls", field.Name, d.Fact)
			}
			delete(inABI, field.Name) // so that two facts cannot share one
		}
		if d.Taped != Derived && !strings.HasPrefix(d.Fields[0].Name, "Facts.") {
			t.Errorf("the tape can keep only fields of Facts, and %s has none", d.Fact)
		}
	}
}

func TestEveryFactThatFillsAFieldIsGathered(t *testing.T) {
	// The mounts are probed for the first, and the operation reads the second under its lock.
	elsewhere := map[policy.Fact]bool{policy.Fact_STALENESS: true, policy.Fact_NOTES: true}
	for _, d := range All {
		if len(d.Fields) > 0 && d.add == nil && !elsewhere[d.Fact] {
			t.Errorf("nothing gathers %s; give its declaration an add", d.Fact)
		}
	}
}
