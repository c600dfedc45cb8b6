# The cases that `csiward policy test` runs against this policy.
cases: []
