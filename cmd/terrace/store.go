package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/offload"
)

const storesPath = "/v1/stores"

// storeSetting is one field of a store's description, as a flag and as a row.
type storeSetting struct {
	flag, usage string
	value       *string
}

func storeSettings(config *offload.StoreConfig) []storeSetting {
	return []storeSetting{
		{"url", "s3://bucket/prefix, or file:///directory", &config.URL},
		{"driver", "aws, minio or file (default: file for a directory, minio with an endpoint, else aws)", &config.Driver},
		{"endpoint", "the address of a store other than AWS, such as http://127.0.0.1:9000", &config.Endpoint},
		{"region", "the bucket's region, or where a directory is; a tenant's geo.allowed-clusters limits it", &config.Region},
		{"geo-region", "the store's region in geo.allowed-clusters, where that is not --region", &config.GeoRegion},
		{"profile", "a profile in AWS's shared credentials file, on every broker", &config.Profile},
		{"credentials-file", "the path of a file in that format, on every broker", &config.CredentialsFile},
		{"role-arn", "a role to assume (aws driver)", &config.RoleARN},
		{"storage-class", "the storage class of new objects, such as STANDARD_IA", &config.StorageClass},
		{"kms-key-id", "encrypt new objects with SSE-KMS and this key", &config.KMSKeyID},
	}
}

func withStoreSettings(cmd *cobra.Command) *cobra.Command {
	for _, setting := range storeSettings(&offload.StoreConfig{}) {
		cmd.Flags().String(setting.flag, "", setting.usage)
	}
	return cmd
}

// applyStoreSettings copies the flags that were given, and reports whether there were any.
func applyStoreSettings(cmd *cobra.Command, config *offload.StoreConfig) (given bool) {
	for _, setting := range storeSettings(config) {
		if flag := cmd.Flag(setting.flag); flag.Changed {
			*setting.value, given = flag.Value.String(), true
		}
	}
	return given
}

// namedStore is the check on the arguments of a command that takes a store's name.
func namedStore(cmd *cobra.Command, args []string) error {
	if len(args) == 1 && args[0] == "" {
		return usageError(cmd, "the store's name is empty")
	}
	return arguments(1, 1)(cmd, args)
}

func newStoreCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the stores", Args: arguments(0, 0), Example: "  terrace store list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, storesPath, func(t *table, stores []admin.Store) {
				t.row("STORE", "DRIVER", "URL", "ENDPOINT", "POLICIES")
				for _, store := range stores {
					t.row(store.Name, store.Driver, store.URL, store.Endpoint, len(store.UsedBy))
				}
			})
		},
	}
	get := &cobra.Command{
		Use: "get STORE", Short: "Show a store, and the policies that name it", Args: namedStore, Example: "  terrace store get cold",
		RunE: func(cmd *cobra.Command, args []string) error {
			return query(cmd, storesPath+pathElement(args[0]), func(t *table, store admin.Store) {
				t.row("name:", store.Name)
				for _, setting := range storeSettings(&store.StoreConfig) {
					t.row(setting.flag+":", *setting.value)
				}
				t.row("used by:", strings.Join(store.UsedBy, ", "))
			})
		},
	}
	return group("store", "Manage the object stores that sealed ledgers are offloaded to",
		newStoreCreateCommand(), list, get, newStoreSetCommand(), newStoreSweepCommand(), newStoreDeleteCommand())
}

func newStoreCreateCommand() *cobra.Command {
	return withStoreSettings(&cobra.Command{
		Use: "create STORE --url URL", Short: "Define a store, after trying a write, a read and a delete in it", Args: namedStore,
		Long: `Define a store, after trying a write, a read and a delete in it.

Terrace keeps no secret. Each broker finds the credentials itself: in its own AWS_* variables, unless
you name a profile, a file or a role.`,
		Example: `  terrace store create cold --url s3://bucket/prefix --region eu-west-1
  terrace store create cold --url s3://bucket/prefix --driver minio --endpoint http://127.0.0.1:9000
  terrace store create nfs --url file:///mnt/archive`,
		RunE: func(cmd *cobra.Command, args []string) error {
			config := offload.StoreConfig{Name: args[0]}
			if applyStoreSettings(cmd, &config); config.URL == "" {
				return usageError(cmd, "--url is missing")
			}
			return change(cmd, http.MethodPost, storesPath, config)
		},
	})
}

func newStoreSetCommand() *cobra.Command {
	return withStoreSettings(&cobra.Command{
		Use: "set STORE", Short: "Change anything of a store but its URL and endpoint", Args: namedStore,
		Example: "  terrace store set cold --storage-class STANDARD_IA\n  terrace store set cold --profile ''",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := storesPath + pathElement(args[0])
			store, err := callAPI[admin.Store](cmd, http.MethodGet, path, nil)
			if err != nil {
				return err
			}
			if !applyStoreSettings(cmd, &store.StoreConfig) {
				return usageError(cmd, "nothing to change: give a flag, such as --profile")
			}
			return change(cmd, http.MethodPut, path, store.StoreConfig)
		},
	})
}

func newStoreDeleteCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "delete STORE", Short: "Forget a store that no policy names and that holds no segment", Args: namedStore,
		Example: "  terrace store delete cold",
		RunE: func(cmd *cobra.Command, args []string) error {
			return change(cmd, http.MethodDelete, storesPath+pathElement(args[0])+when(force, "?force=true"), nil)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "do not look in the bucket, which may be gone, and give up its dead and kept objects; a store that consumers or a policy need is still refused")
	return cmd
}

func newStoreSweepCommand() *cobra.Command {
	var request admin.SweepRequest
	cmd := &cobra.Command{
		Use: "sweep STORE", Short: "Remove what this cluster's abandoned uploads left in a store", Args: namedStore,
		Long: `Remove what this cluster's abandoned uploads left in a store. The cluster also does this once a day.

Another cluster's objects and your own are never touched. Nor is a whole segment that merely has no
partition: that is listed, because after a restore of the metadata it may be the only copy of its records.`,
		Example: "  terrace store sweep cold --dry-run\n  terrace store sweep cold --older-than 10m",
		RunE: func(cmd *cobra.Command, args []string) error {
			swept, err := callAPI[offload.Swept](cmd, http.MethodPost, storesPath+pathElement(args[0])+"/sweep", request)
			if err != nil {
				return err
			}
			return show(cmd, swept, func(t *table) { drawSweep(t, swept) })
		},
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only list what would be removed")
	cmd.Flags().StringVar(&request.OlderThan, "older-than", "1h", "spare the uploads that began more recently")
	return cmd
}

func drawSweep(t *table, swept offload.Swept) {
	verb := "removed"
	if swept.DryRun {
		verb = "would remove"
	}
	if len(swept.Findings) > 0 {
		t.row("ACTION", "KIND", "KEY")
		for _, finding := range swept.Findings {
			action := verb
			if finding.Kind == offload.FoundUnreferenced {
				action = "left"
			}
			t.row(action, finding.Kind, finding.Key)
		}
		t.row()
	}
	t.row(fmt.Sprintf("%s: %d; whole segments that no partition has, and that are left: %d", verb, swept.Removed, swept.Unreferenced))
}
