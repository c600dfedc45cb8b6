//go:build !linux

package prober

// Other systems have no mount table to read, so nothing is probed there.

func (r Request) touch() Response { return Response{Serial: r.Serial, Gone: true} }
func threadID() int               { return 0 }
