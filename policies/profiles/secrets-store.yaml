title: Secrets Store
drivers: [secrets-store.csi.k8s.io]
source: {repository: kubernetes-sigs/secrets-store-csi-driver, version: v1.6.0, commit: 0aad886f, files: [pkg/secrets-store/nodeserver.go]}
node:
  - use: rollback
    needsMounts: true
    why: A crash between the mount and the fetch leaves an empty tmpfs, which the repeat takes for finished work.
  - use: retry
    needsMounts: true
    why: A call that was cut off by a restart of the driver is sent again, once it has been undone.
    settings: {codes: [Unavailable]}
  - use: mountcheck
    needsMounts: true
    why: With rotation on, the driver answers OK for any target under two minutes old, mounted or not.
    settings: {restage: true, slow: report}
  - use: republish
    why: A repeat that fails must not make kubelet forget a mount that is in use.
harms:
  - use: errors
    with: {rules.to: Unavailable}
    why: The driver relies on kubelet deleting the target after a final code. If it stays, the repeat answers OK with nothing mounted.
  - use: retry
    with: {codes: Unknown}
    why: Unless it is undone first, a failed fetch leaves a fresh directory, for which the next attempt answers OK with nothing mounted.
