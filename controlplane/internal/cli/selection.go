package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/controller"
)

// selection is which pods a command is about: those named, or else those that can finish.
type selection struct {
	names         []string
	allNamespaces bool
	labels        string
}

func (s *selection) addFlags(command *cobra.Command) {
	command.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	command.Flags().StringVarP(&s.labels, "selector", "l", "", "Label query, such as app=backup")
}

func (s *selection) setNames(names []string) error {
	if s.names = names; len(names) > 0 && (s.allNamespaces || s.labels != "") {
		return usageError("give names, or --all-namespaces and --selector, but not both")
	}
	return nil
}

func (s *selection) namespace(c *cluster) string {
	if s.allNamespaces {
		return metav1.NamespaceAll
	}
	return c.namespace
}

// each visits the pods a page at a time, so that a large cluster need not fit in memory.
func (s *selection) each(ctx context.Context, c *cluster, visit func(*corev1.Pod)) error {
	if len(s.names) == 0 {
		return c.listPods(ctx, s.namespace(c), s.labels, visit)
	}
	for _, argument := range s.names {
		kind, name, qualified := strings.Cut(argument, "/")
		if !qualified {
			kind, name = "pod", argument
		}
		switch strings.ToLower(kind) {
		case "pod", "pods", "po":
			pod, err := c.CoreV1().Pods(c.namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			visit(pod)
		case "job", "jobs", "job.batch", "jobs.batch":
			job, err := c.BatchV1().Jobs(c.namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if err := c.listPods(ctx, c.namespace, metav1.FormatLabelSelector(job.Spec.Selector), visit); err != nil {
				return err
			}
		default:
			return usageError(fmt.Sprintf("%q is neither POD nor job/NAME", argument))
		}
	}
	return nil
}

func (c *cluster) listPods(ctx context.Context, namespace, labels string, visit func(*corev1.Pod)) error {
	_, err := controller.ListPods(ctx, c.CoreV1().Pods(namespace), labels, visit)
	return err
}

func (a *app) completePods(command *cobra.Command, _ []string, typed string) (completions []string, _ cobra.ShellCompDirective) {
	if c, err := a.connect(command.Context()); err == nil {
		_ = c.listPods(command.Context(), c.namespace, "", func(pod *corev1.Pod) { // offer what came before any error
			completions = append(completions, pod.Name)
			if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" {
				completions = append(completions, "job/"+owner.Name)
			}
		})
	}
	return matching(completions, typed)
}

func (a *app) completeNamespaces(command *cobra.Command, _ []string, typed string) (completions []string, _ cobra.ShellCompDirective) {
	if c, err := a.connect(command.Context()); err == nil {
		if list, err := c.CoreV1().Namespaces().List(command.Context(), metav1.ListOptions{}); err == nil {
			for _, namespace := range list.Items {
				completions = append(completions, namespace.Name)
			}
		}
	}
	return matching(completions, typed)
}

func (a *app) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, _ := a.kube.ToRawKubeConfigLoader().RawConfig()
	return matching(slices.Collect(maps.Keys(config.Contexts)), typed)
}

func matching(completions []string, typed string) ([]string, cobra.ShellCompDirective) {
	slices.Sort(completions)
	return slices.DeleteFunc(slices.Compact(completions), func(c string) bool { return !strings.HasPrefix(c, typed) }), cobra.ShellCompDirectiveNoFileComp
}
