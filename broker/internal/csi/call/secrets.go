package call

// MayHoldSecrets reports whether the request has a secret, or a field that this
// copy of the spec does not know and that could be one.
func (c *Call) MayHoldSecrets() bool {
	return c.Secrets.Any() || len(c.redacted.ProtoReflect().GetUnknown()) > 0
}
