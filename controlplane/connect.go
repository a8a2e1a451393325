package main

import (
	"errors"
	"fmt"

	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lastcall/lastcall/proto/version"
)

// clients covers the two API groups that we use. A whole clientset would add 9 MB to the program,
// much of it resident.
type clients struct {
	core      coreclient.CoreV1Interface
	admission admissionclient.AdmissionregistrationV1Interface
	// events has a rate limit of its own, so that a backlog of Events delays no stop.
	events coreclient.EventsGetter
}

func (c clients) CoreV1() coreclient.CoreV1Interface { return c.core }

func connect(kubeconfig string) (c clients, err error) {
	config, err := rest.InClusterConfig()
	if kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if errors.Is(err, rest.ErrNotInCluster) {
		return c, errors.New("not in a cluster: use --kubeconfig FILE")
	} else if err != nil {
		return c, fmt.Errorf("reading the cluster's configuration: %w", err)
	}
	config.UserAgent = "lastcall/" + version.Version

	config.QPS, config.Burst = 200, 400
	if c.core, err = coreclient.NewForConfig(config); err != nil {
		return c, err
	}
	config.QPS, config.Burst = 50, 100
	if c.events, err = coreclient.NewForConfig(config); err != nil {
		return c, err
	}
	c.admission, err = admissionclient.NewForConfig(config)
	return c, err
}
