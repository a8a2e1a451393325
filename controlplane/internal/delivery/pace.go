package delivery

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	// PodsPerSecond is how many pods get an ephemeral container each second.
	PodsPerSecond = 50
	// A kubelet refuses pulls beyond five a second, and a refused pull of the exit image fails a pod. A sidecar that
	// always pulls costs two, and there are usually two replicas.
	pullsPerSecondOnANode = 1
)

// Pacer spreads a backlog over time. A replacement never waits, because its rehearsal would grow old.
type Pacer struct {
	mu    sync.Mutex
	all   *rate.Limiter
	nodes *cache.Expiring
}

// NewPacer returns a pacer for one replica, or for one run of `rescue`.
func NewPacer() *Pacer {
	return &Pacer{all: rate.NewLimiter(PodsPerSecond, 1), nodes: cache.NewExpiring()}
}

// Reserve returns how long the steps must wait for their turn.
func (p *Pacer) Reserve(pod *policy.Pod, steps []policy.Step) (delay time.Duration) {
	if steps[0].Action == policy.Replace {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delay = p.all.Reserve().Delay()
	for _, step := range steps {
		if step.Action != policy.Rehearse || !step.Sidecar.Sidecar.AlwaysPulls {
			continue
		}
		node, known := p.nodes.Get(pod.Node())
		if !known {
			node = rate.NewLimiter(pullsPerSecondOnANode, 1)
		}
		delay = max(delay, node.(*rate.Limiter).Reserve().Delay())
		p.nodes.Set(pod.Node(), node, delay+time.Minute)
	}
	return delay
}
