package rules

import (
	"reflect"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

func TestEveryFieldOfFactsHasItsFact(t *testing.T) {
	for field := range reflect.TypeFor[policy.Facts]().Fields() {
		if field.IsExported() && abiFields["Facts."+protoName(field)].fact == 0 {
			t.Errorf("add Facts.%s to abiFields", protoName(field))
		}
	}
}
