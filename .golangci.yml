version: "2"
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - misspell
    - unconvert
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
