// Package podlist lists the pods that can finish, for the controller and the plugin alike.
package podlist

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// CanFinish is the field selector, so long-running pods cost us nothing.
const CanFinish = "spec.restartPolicy!=Always,status.phase!=Succeeded,status.phase!=Failed"

// pageSize bounds how many whole pods are in memory at once.
const pageSize = 100

// Each visits them a page at a time, and returns the list's resource version.
func Each(ctx context.Context, pods coreclient.PodInterface, labels string, visit func(*corev1.Pod)) (string, error) {
	options := metav1.ListOptions{FieldSelector: CanFinish, LabelSelector: labels, Limit: pageSize}
	for {
		page, err := pods.List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if page.Continue == "" {
			return page.ResourceVersion, nil
		}
		options.Continue = page.Continue
	}
}
