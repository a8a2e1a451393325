package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/util/retry"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
	"github.com/lastcall/lastcall/internal/token"
)

func (a *app) keysCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "keys",
		Short: "List, rotate or retire the signing keys",
		Example: `  # List the public keys, newest first
  kubectl lastcall keys

  # Add a key. Pods and images that hold an older one keep working
  kubectl lastcall keys rotate

  # Remove a key, once no pod or image depends on it
  kubectl lastcall keys retire 3fa1c09e`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			c, err := a.connect(command.Context())
			if err != nil {
				return err
			}
			public, err := c.PublicKeys(command.Context())
			if err != nil {
				return err
			}
			return a.printKeys(public)
		},
	}
	command.AddCommand(&cobra.Command{
		Use:   "rotate",
		Short: "Add a signing key; the old ones keep signing",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.editRing(command.Context(), signing.Ring.Rotate)
		},
	}, &cobra.Command{
		Use:   "retire ID",
		Short: "Remove a signing key; what holds no other will refuse to stop",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.editRing(command.Context(), func(ring signing.Ring) (signing.Ring, error) { return ring.Retire(args[0]) })
		},
	})
	return command
}

func (a *app) editRing(ctx context.Context, edit func(signing.Ring) (signing.Ring, error)) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	secrets := c.CoreV1().Secrets(c.Home)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret, err := secrets.Get(ctx, installation.KeysSecret, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ring, err := signing.DecodeRing(secret.Data[signing.Field])
		if err != nil {
			return fmt.Errorf("%s in Secret %s is damaged: %w", signing.Field, installation.KeysSecret, err)
		}
		ring, err = edit(ring)
		if err != nil {
			return err
		}
		secret.Data[signing.Field] = ring.Encode()
		if _, err := secrets.Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
			return err
		}
		return a.printKeys(ring.Public())
	})
}

func (a *app) printKeys(public []token.PublicKey) error {
	out := printers.GetNewTabWriter(a.Out)
	fmt.Fprintln(out, "ID\tPUBLIC KEY")
	for _, key := range public {
		fmt.Fprintf(out, "%s\t%s\n", key.ID(), key)
	}
	return out.Flush()
}
