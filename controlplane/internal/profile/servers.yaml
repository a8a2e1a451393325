# Well-known programs that do not exit by themselves. One that outlives the work is suggested as a sidecar, and never
# stopped unasked, since it may be meant to. The exit image has a link for each.
#
# images:   the ends of the repositories whose own program it is
# programs: its file. Any directory matches, and the one that is given gets a link beside those in the PATH
# args:     what its arguments must match, if it runs for ever only with those

- {name: Envoy, images: [envoy, envoy-alpine, envoy-distroless], programs: [envoy]}
- {name: nginx, images: [nginx, nginx-unprivileged], programs: [/usr/sbin/nginx]}
- {name: ProxySQL, images: [proxysql], programs: [proxysql]}
- {name: mcrouter, images: [mcrouter], programs: [mcrouter]}

- {name: Redis, images: [redis], programs: [redis-server]}
- {name: PostgreSQL, images: [postgres, bitnami/postgresql], programs: [postgres]}

- {name: Fluent Bit, images: [fluent-bit, aws-for-fluent-bit], programs: [/fluent-bit/bin/fluent-bit]}
- {name: Fluentd, images: [fluentd], programs: [fluentd]}
- {name: Filebeat, images: [filebeat, filebeat-oss], programs: [/usr/share/filebeat/filebeat]}
- {name: Vector, images: [timberio/vector], programs: [vector]}
- {name: rsyslog, images: [rsyslog], programs: [/usr/sbin/rsyslogd]}

- {name: sssd, programs: [/usr/sbin/sssd]}
- {name: NetBird, images: [netbirdio/netbird], programs: [netbird]}

- {name: tail -f, programs: [tail], args: '(^| )(-[0-9a-z+]*[fF]|--follow)'}
- {name: a long sleep, programs: [sleep], args: '^(inf|infinity|[0-9]{4,}s?|[0-9]+[hd])$'}
