package guard

import "github.com/csiward/csiward/plugins/policy"

// AbandonsCreate says whether a rejection may end the call at all (G3). After a
// final code the caller forgets the name, and whatever the driver has made or is
// making under it would be left for good.
func AbandonsCreate(s State, code policy.Code) *Refusal {
	if s.Method.Creates != "" && s.Record.Exists() && s.Final(code) {
		return refuse("G3", "an earlier call for this name reached the driver, and no caller has heard how it ended")
	}
	return nil
}
