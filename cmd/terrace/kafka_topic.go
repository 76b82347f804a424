package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy"
)

const (
	topicArgument = "[TENANT/NAMESPACE/]TOPIC"
	cliClientID   = "terrace-cli"
	// metadataPause spaces the looks at a topic that is being created, or whose leader moves.
	metadataPause = 250 * time.Millisecond
	// creationLooks is how often a topic may be unknown after a request that could create it.
	creationLooks = 6
)

// kafkaTopic is the topic that produce or consume works on.
type kafkaTopic struct {
	name, clientID string
	id             [16]byte // Set by find.
	partition      int32    // -1 for all.
	timeout        time.Duration

	seeds   []string
	options []kgo.Opt
}

func (k *kafkaTopic) addFlags(cmd *cobra.Command, partitionUsage string) {
	flags := cmd.Flags()
	flags.Int32VarP(&k.partition, "partition", "p", -1, partitionUsage)
	flags.StringVar(&k.clientID, "client-id", "", "the client `ID`, for a topic that is given with no namespace (default "+cliClientID+")")
	flags.Var(newTimeFlag(&k.timeout, "30s"), "timeout", "how long to wait for a broker that does not answer")
	addKafkaFlags(cmd)
}

// resolve reads the topic's address, whose namespace goes into the client ID.
func (k *kafkaTopic) resolve(cmd *cobra.Command, address string) (err error) {
	parts := strings.Split(address, "/")
	switch k.name = parts[len(parts)-1]; {
	case k.name == "" || len(parts) != 1 && len(parts) != 3:
		return fmt.Errorf("%q is not a topic's address: write acme/prod/orders or, for the default namespace, orders", address)
	case len(parts) == 3 && k.clientID != "":
		return usageError(cmd, "the namespace goes into the client ID, so give either that or --client-id")
	case k.partition < -1:
		return usageError(cmd, "--partition takes a partition's number, or -1")
	case k.timeout < time.Second:
		return usageError(cmd, "--timeout must be at least 1s")
	case len(parts) == 3:
		scope, err := tenancy.ParseNamespace(parts[0] + "/" + parts[1])
		if err != nil {
			return err
		}
		k.clientID = scope.String() + "/" + cliClientID
	}
	k.clientID = cmp.Or(k.clientID, cliClientID)
	k.seeds, k.options, err = kafkaOptions(cmd)
	return err
}

func (k *kafkaTopic) newClient(more ...kgo.Opt) (*kgo.Client, error) {
	options := append([]kgo.Opt{kgo.SeedBrokers(k.seeds...), kgo.ClientID(k.clientID), kgo.MetadataMinAge(metadataPause)}, k.options...)
	return kgo.NewClient(append(options, more...)...)
}

// find fails at once on what a Kafka client would retry for ever: no broker, a refusal, no such topic.
func (k *kafkaTopic) find(ctx context.Context, client *kgo.Client, create bool) error {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		return k.explain(err)
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &k.name}}, create
	looks := 0
	partitions, err := backoff.Retry(ctx, func() (int, error) {
		response, err := request.RequestWith(ctx, client)
		if err != nil || len(response.Topics) != 1 {
			return 0, backoff.Permanent(cmp.Or(err, errors.New("the broker's reply lacks the topic")))
		}
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
		if looks++; err != nil && (!kerr.IsRetriable(err) || errors.Is(err, kerr.UnknownTopicOrPartition) && (!create || looks >= creationLooks)) {
			return 0, backoff.Permanent(err)
		}
		k.id = response.Topics[0].TopicID
		return len(response.Topics[0].Partitions), err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(metadataPause)))
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition) && create:
		return fmt.Errorf("there is no topic %s, and the namespace does not create it: turn on topics.auto-create, or use one of Kafka's tools", k.name)
	case err != nil:
		return k.explain(err)
	case int(k.partition) >= partitions:
		return fmt.Errorf("topic %s has no partition %d: its last is %d", k.name, k.partition, partitions-1)
	}
	return nil
}

// explain adds the remedy to an error of Kafka's or of the network's.
func (k *kafkaTopic) explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, refused := errors.AsType[*kerr.Error](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	var remedy string
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("there is no topic %s: `terrace topic list TENANT/NAMESPACE` shows a namespace's topics", k.name)
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
		remedy = "`terrace route test " + k.clientID + "` says whether the namespace exists, and a user needs a role in it"
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		remedy = "check --user and its password, or --token"
	case errors.Is(err, kerr.InvalidTopicException):
		remedy = "a topic's name has letters, digits, '.', '_' and '-'"
	case errors.Is(err, kerr.MessageTooLarge):
		remedy = "raise --max-batch, and the topic's max.message.bytes"
	case errors.Is(err, kerr.PolicyViolation):
		remedy = "the namespace is at a quota (`terrace usage`), a passive copy (`terrace geo status`), or restored read-only"
	case errors.Is(err, kerr.InvalidRecord):
		remedy = "a compacted topic needs a key, and schemas.validate needs records that a registered schema encodes"
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer within %v: check that %s is a Kafka address, and with `terrace doctor` what its node advertises",
			k.timeout, strings.Join(k.seeds, ","))
	case refused:
		return err
	case untrusted:
		remedy = "name a directory with this cluster's ca.crt in --certs-dir"
	case hungUp, errors.Is(err, io.EOF):
		remedy = "check that " + strings.Join(k.seeds, ",") + " is a Kafka address, and whether it needs --certs-dir, --tls or a login"
	default:
		remedy = "start a node with `terrace serve`, or name its Kafka address with --brokers; `terrace doctor` checks what it advertises"
	}
	return fmt.Errorf("%s: %s", strings.TrimSuffix(err.Error(), "."), remedy)
}
