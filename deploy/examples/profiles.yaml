# For the chart value `profiles`, or the flag --profiles.
- name: logs
  containers: [log-shipper]
  knownImages: [team/shipper]
  entrypoint: [/bin/ship]
  args: [--follow]
  quitURL: http://localhost:2020/quit

# A built-in name changes only the fields that are given.
- name: istio
  quitURL: ""
- name: cloud-sql-proxy
  disabled: true

# Lastcall changes and stops nothing in this tool's pods.
- name: build-runner
  leaveAlone: {podSelector: example.com/build, ownerKinds: [Build]}
