package policy_test

import (
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/plugins/policy"
)

func TestParseCodeReadsEveryUsualSpelling(t *testing.T) {
	for _, text := range []string{"NotFound", "NOT_FOUND", "not-found", "not found", "5", " 5 "} {
		if code, ok := policy.ParseCode(text); !ok || code != policy.Code_NOT_FOUND {
			t.Errorf("%q gave %v, %v", text, code, ok)
		}
	}
	for want := codes.OK; want <= codes.Unauthenticated; want++ {
		if code, ok := policy.ParseCode(want.String()); !ok || codes.Code(code) != want {
			t.Errorf("gRPC's %s gave %v, %v", want, code, ok)
		}
	}
	for _, text := range []string{"", "17", "-1", "5.0", "4294967301", "NotFoun"} {
		if code, ok := policy.ParseCode(text); ok {
			t.Errorf("%q gave %v", text, code)
		}
	}
}

func TestTheCodesThatAreNotFinal(t *testing.T) {
	var got []string
	for code := policy.Code_OK; code <= policy.Code_UNAUTHENTICATED; code++ {
		if !code.Final() {
			got = append(got, code.String())
		}
	}
	if want := []string{"OK", "CANCELLED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED", "UNAVAILABLE"}; !slices.Equal(got, want) {
		t.Errorf("got %s", got)
	}
}
