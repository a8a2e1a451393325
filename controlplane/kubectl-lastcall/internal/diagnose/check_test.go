package diagnose

import (
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

func TestTheOrderOfWebhooks(t *testing.T) {
	const once, again = admissionv1.NeverReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy
	for _, tc := range []struct {
		ours, theirs   admissionv1.ReinvocationPolicyType
		name, resource string
		want           string
	}{
		{again, again, "istio", "pods", passed},
		{again, once, "zzz", "pods", passed},
		{again, again, "zzz", "services", passed},
		{again, again, "zzz", "pods", warned},
		{again, again, "zzz", "*", warned},
		{once, once, "zzz", "pods", Failed},
	} {
		theirs := admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: tc.name},
			Webhooks: []admissionv1.MutatingWebhook{{
				ReinvocationPolicy: &tc.theirs, Rules: []admissionv1.RuleWithOperations{
					{Rule: admissionv1.Rule{Resources: []string{tc.resource}}},
				},
			}}}
		got := judgeOrder(admissionv1.MutatingWebhook{ReinvocationPolicy: &tc.ours}, []admissionv1.MutatingWebhookConfiguration{theirs})
		if got.Result != tc.want {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
}

func TestOnlyARolloutGetsTimeToSettle(t *testing.T) {
	for _, tc := range []struct {
		rolledOut, readyIn time.Duration
		want               string
	}{
		{time.Second, 10 * time.Second, passed},
		{time.Second, time.Hour, Failed},
		{time.Hour, 10 * time.Second, Failed},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			deployment := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}, Replicas: new(int32(2)),
			}}
			deployment.Status.Conditions = []appsv1.DeploymentCondition{{LastUpdateTime: metav1.NewTime(start.Add(-tc.rolledOut))}}
			client := fake.NewSimpleClientset()
			client.PrependReactor("get", "deployments", func(clienttesting.Action) (bool, runtime.Object, error) {
				if time.Since(start) >= tc.readyIn {
					deployment.Status.ReadyReplicas = 2
				}
				return true, deployment, nil
			})
			var results []CheckResult
			installed := &cluster.Cluster{Interface: client, Deployment: deployment, Config: &config.Config{}}
			Check(t.Context(), installed, false, func(result CheckResult) { results = append(results, result) })
			if results[0].Name != "replicas" || results[0].Result != tc.want {
				t.Errorf("%+v: got %+v", tc, results[0])
			}
		})
	}
}
