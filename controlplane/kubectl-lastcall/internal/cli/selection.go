package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

func addSelectionFlags(command *cobra.Command, s *cluster.Selection) {
	command.Flags().BoolVarP(&s.AllNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	command.Flags().StringVarP(&s.Labels, "selector", "l", "", "Label query, such as app=backup")
}

// selectNames adds the command's arguments to what its flags have selected.
func selectNames(s *cluster.Selection, args []string) error {
	if len(args) > 0 && (s.AllNamespaces || s.Labels != "") {
		return usageError("give names, or --all-namespaces and --selector, but not both")
	}
	for _, argument := range args {
		kind, name, qualified := strings.Cut(argument, "/")
		if !qualified {
			kind, name = "pod", argument
		}
		switch strings.ToLower(kind) {
		case "pod", "pods", "po":
			s.Pods = append(s.Pods, name)
		case "job", "jobs", "job.batch", "jobs.batch":
			s.Jobs = append(s.Jobs, name)
		default:
			return usageError(fmt.Sprintf("%q is neither POD nor job/NAME", argument))
		}
	}
	return nil
}

func (a *app) completePods(command *cobra.Command, _ []string, typed string) (completions []string, _ cobra.ShellCompDirective) {
	if c, err := a.connect(command.Context()); err == nil {
		_ = c.EachPod(command.Context(), cluster.Selection{}, func(pod *corev1.Pod) { // offer what came before any error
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
	differs := func(completion string) bool { return !strings.HasPrefix(completion, typed) }
	return slices.DeleteFunc(slices.Compact(completions), differs), cobra.ShellCompDirectiveNoFileComp
}
