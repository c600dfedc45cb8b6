package harness

// DriverOf returns an instance that another program has started, with its control socket at control/INSTANCE.sock in the rig.
// It can only be cued.
func (r *Rig) DriverOf(instance string) *Driver {
	return &Driver{control: r.Path("control", instance+".sock")}
}
