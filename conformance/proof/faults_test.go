//go:build long

package proof

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/cue"
)

// slowCall is how long a slow call takes.
const slowCall = 30 * time.Millisecond

// randomFaults returns a step that draws new faults for the driver's next calls, beside the lasting ones.
// Each strikes once or twice, so a caller that repeats gets through.
func (n *node) randomFaults(seed uint64, lasting ...cue.Cue) func() {
	var draws atomic.Uint64
	return func() {
		random := rand.New(rand.NewPCG(seed, draws.Add(1)))
		var cues []cue.Cue
		for _, method := range []string{create, remove, attach, detach, stage, unstage, publish, unpublish} {
			faults := []cue.Fault{cue.Fail, cue.FailAfter, cue.Slow, cue.FailAfterMount, cue.FailAfterMount}
			c := cue.Cue{
				Fault: faults[random.IntN(len(faults))], Method: method, Times: 1 + random.IntN(2), Message: echo(method),
				Code: cue.Code([]codes.Code{codes.Internal, codes.Unavailable}[random.IntN(2)]),
			}
			if c.Fault == cue.Slow {
				c.For = slowCall
			}
			cues = append(cues, c)
		}
		if err := n.driver.Cue(n.ctx, append(cues, lasting...)...); err != nil && n.ctx.Err() == nil {
			n.t.Error(err)
		}
	}
}
