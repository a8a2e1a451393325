//go:build e2e && meshes

package e2e

import (
	"net"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

func realAgents(t *testing.T) {
	realIstio(meshes.First).scenario(t, "Vault's agent renders a secret, and its token is revoked through the mesh", vaultAgent)

	unmeshed.scenario(t, "the Cloud SQL proxy's 143 does not fail the Job", func(s *scenario) {
		proxy := corev1.Container{
			Name: "database", Image: cluster.CloudSQLImage, Env: pods.Variables(cluster.Offline...),
			SecurityContext: pods.Restricted(65532),
			Args: strings.Fields(`--token=fake --sqladmin-api-endpoint=http://127.0.0.1:8300/ --enable-builtin-metrics=false
				--disable-metrics --disable-traces --lazy-refresh --port=5432 project:region:instance`),
		}
		s.job("job", shell("main", "until /standin work -call=http://127.0.0.1:5432; do sleep 0.2; done"), pods.With(proxy),
			pods.With(pods.Standin("google", "cloudsql")), pods.Annotate(names.Sidecars, "google"))
		pod := s.succeeds("job")
		contains(s.T, s.log(pod, "database"), "Accepted connection", "Kill from")
		contains(s.T, pods.Status(pod, "database").State.Terminated.Message, `"exitCode":143`)
	})
}

const agentConfig = `
auto_auth {
  method "approle" { config = {role_id_file_path = "/dev/shm/role", secret_id_file_path = "/dev/shm/secret-id"} }
  sink "file" { config = {path = "/dev/shm/.vault-token", mode = 0644} }
}
template {
  destination = "/dev/shm/password"
  contents = "{{ with secret \"secret/data/job\" }}{{ .Data.data.password }}\n{{ end }}"
}`

// vaultAgent has the shape that Vault's injector gives it: a shell that does not exec, and a hook that revokes.
func vaultAgent(s *scenario) {
	vault := startVault(s.T)
	agent := corev1.Container{
		Name: "vault-agent", Image: cluster.VaultImage, SecurityContext: pods.Restricted(1000), Command: []string{"/bin/sh", "-ec"},
		Args: []string{
			`cd /dev/shm; printf %s "$CONFIG" >agent.hcl; echo job >role; echo password >secret-id; vault agent -config=agent.hcl; true`,
		},
		Env: pods.Variables(append(slices.Clone(vault.environment), "HOME=/dev/shm", "CONFIG="+agentConfig)...),
	}
	preStop(corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/sh", "-c", "vault token revoke -self"}}})(&agent)
	s.job("job", pods.With(agent), pods.Work("main-2", "-until-released"), shell("main",
		`until [ -s /dev/shm/password ]; do sleep 0.2; done
		read -r password </dev/shm/password; read -r token </dev/shm/.vault-token; echo $password $token`))

	password, token, _ := strings.Cut(strings.TrimSpace(s.log(s.exited("job", "main"), "main")), " ")
	if _, err := vault.run("", "token", "lookup", token); password != "rendered" || err != nil {
		s.Fatalf("the workload read %q, and its token is not valid: %v", password, err)
	}
	s.release("job")
	contains(s.T, s.log(s.succeeds("job"), "vault-agent"), "Kill from", "Vault Agent shutdown triggered")
	if _, err := vault.run("", "token", "lookup", token); err == nil || !strings.Contains(err.Error(), "bad token") {
		s.Errorf("after the Job, looking the token up gives: %v", err)
	}
}

type vaultServer struct{ environment []string }

func (v vaultServer) run(stdin string, args ...string) (string, error) {
	return cluster.Run([]byte(stdin),
		slices.Concat([]string{"env", "VAULT_TOKEN=root"}, v.environment, []string{cluster.MeshTool("vault/bin/vault")}, args)...)
}

func startVault(t *testing.T) vaultServer {
	s := unmeshed.newScenario(t)
	s.pod("vault", pods.With(corev1.Container{
		Name: "vault", Image: cluster.VaultImage, Env: pods.Variables(cluster.Offline...),
		Args: strings.Fields("server -dev -dev-no-store-token -dev-root-token-id=root -dev-listen-address=:8200"),
	}))
	address := net.JoinHostPort(s.running("vault").Status.PodIP, "8200")
	v := vaultServer{append(slices.Clone(cluster.Offline), "VAULT_ADDR=http://"+address)}
	eventually(t, func() error {
		_, err := v.run("", "kv", "put", "secret/job", "password=rendered")
		return err
	})
	for _, command := range []string{
		"policy write job -", "auth enable approle", "write auth/approle/role/job role_id=job token_policies=job",
		"write auth/approle/role/job/custom-secret-id secret_id=password",
	} {
		_, err := v.run(`path "secret/data/job" { capabilities = ["read"] }`, strings.Fields(command)...)
		must(t, err)
	}
	return v
}
