// Package server is initd's gRPC endpoint. Anything on the pod network can reach it, and it shares
// the sidecar's memory limit, so all that a caller can use up is bounded.
package server

import (
	"context"
	"math"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/version"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

const (
	maxMessageBytes = 4 << 10
	maxHeaderBytes  = 8 << 10
	maxReasonBytes  = 256
	maxStreams      = 4
	handshakeTime   = 2 * time.Second
	idleTime        = 10 * time.Second
	connectionTime  = time.Minute
	// flushTime bounds the wait for replies in flight when initd exits.
	flushTime = 250 * time.Millisecond
	// relayTime lets a reply leave through the proxy that is about to stop. Without it, no replica may learn that its call was the first.
	relayTime = 250 * time.Millisecond
)

// Request asks for a stop.
type Request struct {
	Reason string
	// Grace is nil for the default.
	Grace *time.Duration
	// Delay is how long the sidecar is left alone.
	Delay            time.Duration
	WorkloadExitCode uint8
}

// Sidecar is what the server controls.
type Sidecar interface {
	// Stop returns at once.
	Stop(Request) (first bool)
	History() supervisor.History
	CarriesTraffic() bool
	HoldsOthers() bool
	ContainerEnded(name string)
	PodDeleted()
}

// Server serves InitdService, health and reflection.
type Server struct {
	initdv1.UnimplementedInitdServiceServer
	sidecar Sidecar
	access  Access
	log     zerolog.Logger
	grpc    *grpc.Server

	mu        sync.Mutex
	stayUntil time.Time
}

// New returns a server that is not yet serving.
func New(sidecar Sidecar, access Access, log zerolog.Logger) *Server {
	s := &Server{
		sidecar: sidecar,
		access:  access,
		// Anyone can make us refuse a call, so the log of refusals is sampled.
		log: log.Sample(&zerolog.BurstSampler{Burst: 5, Period: 10 * time.Minute}),
		grpc: grpc.NewServer(
			grpc.MaxRecvMsgSize(maxMessageBytes),
			grpc.MaxHeaderListSize(maxHeaderBytes),
			grpc.MaxConcurrentStreams(maxStreams),
			grpc.ConnectionTimeout(handshakeTime),
			grpc.KeepaliveParams(keepalive.ServerParameters{
				MaxConnectionIdle: idleTime, MaxConnectionAge: connectionTime, MaxConnectionAgeGrace: time.Second,
			}),
			grpc.StaticStreamWindowSize(64<<10),
			grpc.ReadBufferSize(0),
			grpc.WriteBufferSize(4<<10),
		),
	}
	initdv1.RegisterInitdServiceServer(s.grpc, s)
	checks := health.NewServer()
	checks.SetServingStatus(initdv1.InitdService_ServiceDesc.ServiceName, healthv1.HealthCheckResponse_SERVING)
	healthv1.RegisterHealthServer(s.grpc, checks)
	reflection.Register(s.grpc)
	return s
}

// Listen answers on the first free port of ports until Close. An empty host means every address.
func (s *Server) Listen(host string, ports []int) (err error) {
	for _, port := range ports {
		var listener net.Listener
		listener, err = net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err == nil {
			go func() { _ = s.grpc.Serve(&fairListener{Listener: listener}) }()
			break
		}
	}
	return err
}

// Close lets callers have their replies, but does not wait for idle ones.
func (s *Server) Close() {
	s.mu.Lock()
	stay := time.Until(s.stayUntil)
	s.mu.Unlock()
	time.Sleep(stay)

	flushed := make(chan struct{})
	go func() {
		s.grpc.GracefulStop()
		close(flushed)
	}()
	select {
	case <-flushed:
	case <-time.After(flushTime):
	}
}

// Kill implements InitdService.
func (s *Server) Kill(ctx context.Context, request *initdv1.KillRequest) (*initdv1.KillResponse, error) {
	caller, err := s.admit(ctx, s.access)
	if err != nil {
		return nil, err
	}
	var grace *time.Duration
	if request.GetGrace() != nil {
		grace = new(request.GetGrace().AsDuration())
		if !request.GetGrace().IsValid() || *grace < 0 || *grace > names.MaxGrace {
			return nil, status.Errorf(codes.InvalidArgument, "grace must be from 0s to %s", names.MaxGrace)
		}
	}
	if len(request.GetReason()) > maxReasonBytes {
		return nil, status.Errorf(codes.InvalidArgument, "reason must be at most %d bytes", maxReasonBytes)
	}
	if request.GetWorkloadExitCode() > math.MaxUint8 {
		return nil, status.Error(codes.InvalidArgument, "workload_exit_code must be at most 255")
	}
	if !caller.IsLoopback() {
		s.stayForOtherReplicas()
	}
	stop := Request{Reason: "Kill from " + caller.String(), Grace: grace, WorkloadExitCode: uint8(request.GetWorkloadExitCode())}
	if request.GetReason() != "" {
		stop.Reason += ": " + request.GetReason()
	}
	if isRelayed(endsOf(ctx)) {
		stop.Delay = relayTime
	}
	return &initdv1.KillResponse{First: s.sidecar.Stop(stop)}, nil
}

// stayForOtherReplicas keeps the port open a moment longer. Every replica of the controller calls,
// and one that found the port closed would write to the API server for nothing. The kubelet looks
// for exits only once a second, so the pod ends no later.
func (s *Server) stayForOtherReplicas() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stayUntil.IsZero() {
		s.stayUntil = time.Now().Add(100 * time.Millisecond)
	}
}

// ContainerEnded implements InitdService.
func (s *Server) ContainerEnded(ctx context.Context, request *initdv1.ContainerEndedRequest) (*initdv1.ContainerEndedResponse, error) {
	access := s.access
	access.Self = access.Self.EndOf(request.GetContainer())
	if _, err := s.admit(ctx, access); err != nil {
		return nil, err
	}
	s.sidecar.ContainerEnded(request.GetContainer())
	return &initdv1.ContainerEndedResponse{}, nil
}

// PodDeleted implements InitdService.
func (s *Server) PodDeleted(ctx context.Context, _ *initdv1.PodDeletedRequest) (*initdv1.PodDeletedResponse, error) {
	access := s.access
	access.Self = access.Self.EndOf("")
	if _, err := s.admit(ctx, access); err != nil {
		return nil, err
	}
	s.sidecar.PodDeleted()
	return &initdv1.PodDeletedResponse{}, nil
}

// Status implements InitdService.
func (s *Server) Status(ctx context.Context, _ *initdv1.StatusRequest) (*initdv1.StatusResponse, error) {
	if _, err := s.admit(ctx, s.access); err != nil {
		return nil, err
	}
	history := s.sidecar.History()
	response := &initdv1.StatusResponse{
		State:          stateOf(history),
		PodUid:         s.access.Self.PodUID,
		Container:      s.access.Self.Container,
		ChildPid:       int32(history.PID),
		Version:        version.Version,
		CarriesTraffic: s.sidecar.CarriesTraffic(),
		Restarts:       uint32(history.Restarts),
		Killed:         history.Killed,
		HoldsOthers:    new(s.sidecar.HoldsOthers()),
	}
	if history.ExitCode != nil {
		response.LastExitCode = new(int32(*history.ExitCode))
	}
	for _, key := range s.access.Keys {
		response.KeyIds = append(response.KeyIds, key.ID())
	}
	return response, nil
}

func stateOf(history supervisor.History) initdv1.State {
	switch {
	case history.Stopping:
		return initdv1.State_STATE_STOPPING
	case history.Restarting:
		return initdv1.State_STATE_RESTARTING
	}
	return initdv1.State_STATE_RUNNING
}
