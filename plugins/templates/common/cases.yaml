# Each case is one call through the broker to a scripted driver. To run them:
#   csiward policy test MODULE cases.yaml        (-v tells what happens in each)
#
# A case can have:
#   request   the CSI request's fields, and accessMode, accessType, fsType and mountFlags
#   facts     how things stand, as in {history: repeat, target: stale}
#   answers   the driver's, attempt by attempt, as in [Unavailable, OK]; OK if unset
#   expect    requests (each as it differs from the caller's), code, message, reply, refused
# csiward's docs/testing-policies.md has every key.
call: NodePublishVolume
cases:
  - name: adds the flag
    request: {mountFlags: [noatime]}
    expect:
      requests: [{mountFlags: [noatime, nosuid]}]
      code: OK

  - name: takes another flag from the settings
    settings: {flag: nodev}
    expect:
      requests: [{mountFlags: [nodev]}]

  - name: leaves raw block alone
    request: {accessType: block}
    expect:
      requests: [unchanged]

  - name: cannot change a volume that is in use
    facts: {history: repeat}
    expect:
      requests: [unchanged]
      refused: [G6]

  - name: refuses two flags in one
    settings: {flag: "nosuid,nodev"}
    expect:
      invalid: must be one mount flag
