version: "2"

run:
  build-tags: [long, rust, promtool, cluster, nomad, planted, guest]

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - gocyclo
    - gosec
    - intrange
    - misspell
    - nilerr
    - nilnil
    - nolintlint
    - revive
    - unconvert
    - usetesting
    - wastedassign
  settings:
    gocyclo:
      min-complexity: 22
    gosec:
      excludes:
        - G104 # errcheck's job
        - G204 # running the programs that the operator names is the product
        - G304 # and so is reading the files
    misspell:
      ignore-rules: [cancelled, cancelling, exportfs]
    nolintlint:
      allow-unused: true
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gosec]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/csiward/csiward]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
