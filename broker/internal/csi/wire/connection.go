package wire

import "context"

type connectionKey struct{}

// WithConnection returns a call's context that also knows the life of the
// connection on which the call came.
func WithConnection(call, connection context.Context) context.Context {
	return context.WithValue(call, connectionKey{}, connection)
}

// Connection returns a context that ends when the call's connection closes. It
// never ends for a call that came on none.
func Connection(call context.Context) context.Context {
	if connection, ok := call.Value(connectionKey{}).(context.Context); ok {
		return connection
	}
	return context.Background()
}
