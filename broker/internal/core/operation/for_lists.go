package operation

import (
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/listings"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func (o *operation) planListing(s *policy.Schedule) {
	if keep, pageBytes := guard.KeepReply(o.Method, s); keep > 0 {
		o.listing = listings.Paging{Keep: keep, Bytes: pageBytes}
	}
}

// flightArguments is what a repeat must share to get this call's result. A
// listing shows what its secrets may see, so for a list they count too.
func (o *operation) flightArguments() string {
	if o.Method.Kind == policy.Kind_LIST {
		return o.Arguments() + o.known.SecretsDigest()
	}
	return o.Arguments()
}

func (o *operation) paging() listings.Paging {
	p := o.listing
	p.Owner, p.Entries = o.Method.Name+"/pages/"+o.known.SecretsDigest(), int(o.Request.MaxEntries)
	return p
}

func (o *operation) replyKey() string { return o.Method.Name + "/reply/" + o.flightArguments() }

// keptListing answers from a reply that the broker has kept.
func (o *operation) keptListing() (result wire.Result, found bool) {
	switch token := o.Request.StartingToken; {
	case o.listing.Keep == 0:
	case listings.IsToken(token):
		if result.Body, found = o.core.listings.Next(token, o.paging()); !found {
			return ownError(policy.Code_ABORTED, "the listing of this starting_token has ended or expired; list again without a token"), true
		}
	default:
		result.Body, found = o.core.listings.Take(o.replyKey())
	}
	return result, found
}

// firstPage cuts the driver's reply to the size that the policies asked for.
func (o *operation) firstPage(result wire.Result) wire.Result {
	if o.listing.Keep > 0 {
		result.Body = o.core.listings.First(result.Body, o.paging())
	}
	return result
}

// keepListing stores the reply of a listing that has outlived all its callers.
func (o *operation) keepListing(result wire.Result, heard bool) {
	if o.listing.Keep > 0 && o.flight != nil && result.OK() && !heard {
		o.core.listings.Keep(o.replyKey(), result.Body, o.listing.Keep)
	}
}
