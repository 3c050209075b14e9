version: "2"
run:
  tests: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        # Deferred clean-up, whose failure nobody could act on.
        - (*github.com/interlock/interlock.Client).Close
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: example_test\.go
        linters: [errcheck]
        source: defer .*Unlock
