package chain

// BypassedFor names the policies that are bypassed for the volume at this moment.
func (c *Chain) BypassedFor(volumeID string) (names []string) {
	for _, name := range c.names {
		if c.bypassed(name, volumeID) {
			names = append(names, name)
		}
	}
	return names
}
