package cluster

import (
	"errors"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Debian's servers, in images shaped like their official ones: a script as ENTRYPOINT, and the program as CMD.
const (
	NginxImage    = "localhost/nginx:dev"
	RedisImage    = "localhost/redis:dev"
	PostgresImage = "localhost/postgres:dev"
)

const (
	serverEntrypoint = "/bin/start.sh"

	nginxConfig = `pid /tmp/nginx.pid; error_log stderr notice; events {}
http {
  access_log off; client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
  server { listen 127.0.0.1:8080; return 200; }
}`
)

// LoadServers needs what `hack/tools.sh servers` unpacks.
func (c *Cluster) LoadServers() error {
	unpacked := Path(".tools/servers")
	newRoot := func(stopSignal, setUp string, cmd ...string) rootfs {
		root := rootfs{
			unpacked: unpacked, files: map[string]string{}, links: map[string]string{},
			config: v1.Config{Cmd: cmd, StopSignal: stopSignal, User: "1000"},
			texts: map[string]string{
				serverEntrypoint: "#!/bin/sh\nset -e\n" + setUp + "\nexec \"$@\"\n",
				"/etc/passwd":    "server:x:1000:1000::/tmp:/bin/sh\n",
			},
		}
		root.borrow("/bin/sh", "sh")
		root.borrow("/bin/sleep", "sleep")
		return root
	}

	nginx := newRoot("SIGQUIT", "", "nginx", "-g", "daemon off;")
	nginx.texts["/etc/nginx/nginx.conf"] = nginxConfig
	nginx.borrow("/bin/nginx", unpacked+"/usr/sbin/nginx")

	redis := newRoot("", "cd /tmp", "redis-server", "--bind", "127.0.0.1")
	redis.borrow("/bin/redis-server", unpacked+"/usr/bin/redis-server")
	redis.borrow("/bin/redis-cli", unpacked+"/usr/bin/redis-cli")

	postgres := newRoot("SIGINT", `[ "$1" != postgres ] || initdb --no-sync --wal-segsize 1 /tmp/data; export PGDATA=/tmp/data`,
		"postgres", "-k", "/tmp", "-h", "127.0.0.1")
	addPostgres(&postgres)

	entrypoint := []string{serverEntrypoint}
	return c.loadAll([]image{{nginx, NginxImage, entrypoint}, {redis, RedisImage, entrypoint}, {postgres, PostgresImage, entrypoint}})
}

// addPostgres keeps Debian's paths, from which PostgreSQL finds its own files.
func addPostgres(root *rootfs) {
	homes, _ := filepath.Glob(root.unpacked + "/usr/lib/postgresql/*")
	if len(homes) != 1 {
		root.fail(errors.New("there is no PostgreSQL in .tools/servers; run hack/tools.sh servers"))
		return
	}
	root.borrowTree(root.unpacked + "/usr/share/postgresql")
	home := strings.TrimPrefix(homes[0], root.unpacked)
	for _, program := range []string{"postgres", "initdb", "psql"} {
		root.borrow(home+"/bin/"+program, homes[0]+"/bin/"+program)
		root.links["/bin/"+program] = home + "/bin/" + program
	}
	for _, library := range []string{"/lib/plpgsql.so", "/lib/dict_snowball.so"} {
		root.files[home+library] = homes[0] + library
	}
}
