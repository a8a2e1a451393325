version: "2"
run:
  build-tags: [e2e, meshes, vm]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, gocyclo, lll, misspell, modernize, nilerr, nolintlint, revive,
    unconvert, unparam, wastedassign]
  settings:
    gocyclo:
      min-complexity: 25
    lll:
      line-length: 140
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    depguard:
      rules:
        initd:
          files: ["**/initd/**", "**/proto/**", "${base-path}/internal/**"]
          deny:
            - {pkg: k8s.io, desc: initd links nothing of Kubernetes}
            - {pkg: sigs.k8s.io, desc: initd links nothing of Kubernetes}
            - {pkg: github.com/lastcall/lastcall/controlplane, desc: the two sides share only proto and internal}
        controlplane:
          files: ["**/controlplane/**", "**/proto/**", "${base-path}/internal/**"]
          deny:
            - {pkg: github.com/lastcall/lastcall/initd, desc: the two sides share only proto and internal}
        plugin:
          files: ["**/kubectl-lastcall/**"]
          deny:
            - {pkg: github.com/lastcall/lastcall/controlplane/internal/controller, desc: only the server runs it}
            - {pkg: github.com/lastcall/lastcall/controlplane/internal/keysecret, desc: only the server runs it}
            - {pkg: github.com/lastcall/lastcall/controlplane/internal/webhook, desc: only the server runs it}
        server:
          files: ["**/controlplane/*.go", "**/controlplane/internal/**"]
          deny:
            - {pkg: github.com/spf13/cobra, desc: what only the plugin uses goes under kubectl-lastcall/internal}
            - {pkg: k8s.io/cli-runtime, desc: what only the plugin uses goes under kubectl-lastcall/internal}
        pure:
          files: ["**/internal/policy/**", "**/internal/profile/**", "**/internal/inject/**",
            "**/internal/installation/**", "**/internal/reason/**", "**/internal/podspec/**", "**/internal/yamldoc/**"]
          deny:
            - {pkg: k8s.io/client-go, desc: pure packages import only API types}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lastcall/lastcall]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
