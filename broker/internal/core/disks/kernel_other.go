//go:build !linux

package disks

func nodeDevice(string) string                  { return "" }
func holder(string) string                      { return "" }
func filesystem(string, string) (int64, string) { return 0, "" }
