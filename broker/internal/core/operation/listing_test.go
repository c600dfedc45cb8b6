package operation_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

func snapshots(count int, nextToken string) *csi.ListSnapshotsResponse {
	reply := &csi.ListSnapshotsResponse{NextToken: nextToken}
	for i := range count {
		snapshot := &csi.Snapshot{SnapshotId: fmt.Sprint("snap-", i), SourceVolumeId: strings.Repeat("v", 100)}
		// A field of a newer spec: number 99, with the value 1.
		snapshot.ProtoReflect().SetUnknown([]byte{0x98, 0x06, 0x01})
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshot})
	}
	return reply
}

func listAs(tenant, token string) *csi.ListSnapshotsRequest {
	return &csi.ListSnapshotsRequest{Secrets: map[string]string{"key": tenant}, StartingToken: token}
}

func (r *rig) list(request *csi.ListSnapshotsRequest) *csi.ListSnapshotsResponse {
	r.Helper()
	page := &csi.ListSnapshotsResponse{}
	if err := proto.Unmarshal(r.call(request, codes.OK).Body, page); err != nil {
		r.Fatal(err)
	}
	return page
}

func TestASlowListingGoesOnlyToItsOwnRepeat(t *testing.T) {
	// The caller waits for a minute.
	leave := func(r *rig) {
		r.use(r.builtin("lists", ""))
		r.script(cue{takes: 90 * time.Second, reply: snapshots(3, "")})
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		r.Cleanup(cancel)
		body, _ := proto.Marshal(listAs("blue", ""))
		go r.core.Unary(ctx, method.Find("ListSnapshots"), body)
		time.Sleep(61 * time.Second)
		r.wantSent("ListSnapshots")
	}
	wantEntries := func(r *rig, request *csi.ListSnapshotsRequest, want int) {
		r.Helper()
		if got := len(r.list(request).Entries); got != want {
			r.Errorf("got %d entries, want %d", got, want)
		}
	}
	test(t, "joined", func(r *rig) {
		leave(r)
		wantEntries(r, listAs("green", ""), 0)
		wantEntries(r, listAs("blue", ""), 3)
		wantEntries(r, listAs("blue", ""), 0)
	})
	test(t, "kept", func(r *rig) {
		leave(r)
		time.Sleep(time.Minute)
		wantEntries(r, listAs("green", ""), 0)
		wantEntries(r, listAs("blue", "the driver's"), 0)
		wantEntries(r, listAs("blue", ""), 3)
		wantEntries(r, listAs("blue", ""), 0)
	})
	test(t, "too old", func(r *rig) {
		leave(r)
		time.Sleep(3 * time.Minute)
		wantEntries(r, listAs("blue", ""), 0)
	})
	test(t, "bypassed", func(r *rig) {
		leave(r)
		time.Sleep(time.Minute)
		r.bypassed.Store("lists", true)
		wantEntries(r, listAs("blue", ""), 0)
	})
}

func TestPagesAddUpToTheDriversReply(t *testing.T) {
	whole := snapshots(50, "the driver's")
	first := func(r *rig) *csi.ListSnapshotsResponse {
		r.use(r.builtin("lists", `{"pageSize":"1Ki"}`))
		r.script(cue{reply: whole})
		return r.list(listAs("blue", ""))
	}
	test(t, "all pages", func(r *rig) {
		all := first(r)
		for pages := 1; all.NextToken != whole.NextToken && pages < 50; pages++ {
			time.Sleep(time.Minute) // each page renews the wait for the next
			page := r.list(listAs("blue", all.NextToken))
			if size := proto.Size(&csi.ListSnapshotsResponse{Entries: page.Entries}); size > 1<<10 {
				r.Errorf("a page has %d bytes", size)
			}
			proto.Merge(all, page)
		}
		if r.wantSent("ListSnapshots"); !proto.Equal(all, whole) {
			r.Errorf("got %v", all)
		}
	})
	test(t, "a page again, and a shorter one", func(r *rig) {
		request := listAs("blue", first(r).NextToken)
		page := r.list(request)
		request.MaxEntries = 2
		if again := r.list(request); len(again.Entries) != 2 || !proto.Equal(again.Entries[0], page.Entries[0]) {
			r.Errorf("got %v after %v", again, page)
		}
	})
	test(t, "tokens that lead nowhere", func(r *rig) {
		token := first(r).NextToken
		r.call(listAs("green", token), codes.Aborted)
		r.call(listAs("blue", token+"x"), codes.Aborted)
		r.call(&csi.ListVolumesRequest{StartingToken: token}, codes.Aborted)
		time.Sleep(3 * time.Minute)
		r.wantText(r.call(listAs("blue", token), codes.Aborted), "list again without a token")
		r.wantSent("ListSnapshots")
	})
}
