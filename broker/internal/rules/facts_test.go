package rules

import (
	"reflect"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

func TestEveryFieldOfFactsHasItsFact(t *testing.T) {
	for field := range reflect.TypeFor[policy.Facts]().Fields() {
		if field.IsExported() && factOf(abiType[policy.Facts](), protoName(field)) == 0 {
			t.Errorf("add policy.Facts.%s to factOfField", protoName(field))
		}
	}
}
