title: Secrets Store
drivers: [secrets-store.csi.k8s.io]
source: {repository: kubernetes-sigs/secrets-store-csi-driver, version: v1.6.0, commit: 0aad886f, files: [pkg/secrets-store/nodeserver.go, pkg/secrets-store/utils.go]}
ran: It ran adopted, with its test provider and rotation on.
node:
  - use: rollback
    needsMounts: true
    why: A crash between the mount and the fetch leaves an empty tmpfs, which the repeat takes for finished work. With rotation on, a fresh directory is enough.
    settings: {fills: true}
  - use: retry
    needsMounts: true
    why: A call that was cut off by a restart of the driver is sent again, once it has been undone.
    settings: {codes: [Unavailable]}
  - use: mountcheck
    needsMounts: true
    why: With rotation on, the driver answers OK for any target younger than its poll interval, mounted or not.
    settings: {restage: true, slow: report}
harms:
  - use: errors
    with: {rules.to: Unavailable}
    why: The driver relies on kubelet deleting the target after a final code. If it stays, the repeat answers OK with nothing mounted.
  - use: retry
    with: {codes: Unknown}
    why: Unless it is undone first, a failed fetch leaves a fresh directory, for which the next attempt answers OK with nothing mounted.
