package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/terrace/terrace/internal/certs"
)

const (
	defaultBroker = "127.0.0.1:9092"
	brokersFlag   = "brokers"
)

// addKafkaFlags is for commands that speak Kafka's protocol, to Terrace or to any other server.
func addKafkaFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringP(brokersFlag, "b", "", "Kafka `addresses`, with commas between (default $"+variableOf(brokersFlag)+", else "+defaultBroker+")")
	flags.Bool("tls", false, "use TLS with the system's authorities; --certs-dir implies TLS")
	flags.String("user", "", "log in with this `NAME`, and a password from $"+variableOf("password"))
	flags.String("mechanism", "SCRAM-SHA-512", "how --user logs in: SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")
}

// kafkaOptions returns the addresses that the flags name, and the options for TLS and a login.
func kafkaOptions(cmd *cobra.Command) (seeds []string, options []kgo.Opt, err error) {
	list := cmp.Or(cmd.Flag(brokersFlag).Value.String(), os.Getenv(variableOf(brokersFlag)), defaultBroker)
	if seeds = strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }); len(seeds) == 0 {
		return nil, nil, usageError(cmd, "--brokers names no address")
	}
	login, err := kafkaLogin(cmd, os.Getenv(variableOf("password")))
	if err != nil {
		return nil, nil, err
	}
	if login != nil {
		options = append(options, kgo.SASL(login))
	}
	if dir := flagOrVariable(cmd, certsDirFlag); dir != "" {
		config, err := certs.Client(dir, login == nil)
		if err != nil {
			return nil, nil, fmt.Errorf("--certs-dir: %w", err)
		}
		options = append(options, kgo.DialTLSConfig(config))
	} else if switchedOn(cmd, "tls") {
		options = append(options, kgo.DialTLSConfig(&tls.Config{MinVersion: tls.VersionTLS12}))
	} else if login != nil && !strings.HasPrefix(login.Name(), "SCRAM") && !allLoopback(seeds) {
		return nil, nil, errors.New("the secret would cross the network unencrypted: give --tls or --certs-dir")
	}
	return seeds, options, nil
}

// kafkaLogin is nil where there is none, or a certificate is the login.
func kafkaLogin(cmd *cobra.Command, password string) (sasl.Mechanism, error) {
	user, token := cmd.Flag("user").Value.String(), flagOrVariable(cmd, tokenFlag)
	switch {
	case user == "" && token == "":
		return nil, nil
	case user == "":
		return oauth.Auth{Token: token}.AsMechanism(), nil
	case password == "":
		return nil, errors.New("--user needs its password in " + variableOf("password"))
	}
	switch mechanism := cmd.Flag("mechanism").Value.String(); strings.ToUpper(mechanism) {
	case "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	case "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	default:
		return nil, usageError(cmd, "--mechanism %q is not SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN", mechanism)
	}
}

func allLoopback(addresses []string) bool {
	return !slices.ContainsFunc(addresses, func(address string) bool { return !isLoopback((&url.URL{Host: address}).Hostname()) })
}
