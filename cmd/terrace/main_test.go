package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/admin"
)

func TestMistakesNameTheCauseAndTheRemedy(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.serve("127.0.0.9:80", http.NotFoundHandler())
		for line, want := range map[string]string{
			"tennant list":       "did you mean tenant?",
			"tenant craete x":    "did you mean create?",
			"help tennant":       "did you mean tenant?",
			"help tenant craete": "did you mean create?",
			"tenant delete acme --wait --timeout unlimited": "a time that ends",
			"tenant create":                                     "the form is `terrace tenant create TENANT",
			"tenant get a b":                                    `"b" is one argument too many`,
			"tenant list --bogus":                               "see `terrace tenant list --help`",
			"tenant list -o yaml":                               "choose table or json",
			"tenant list --server 127.0.0.9:1":                  "start a node with `terrace serve`",
			"tenant list --server 127.0.0.9:80":                 "404 Not Found: check that --server",
			"tenant list --server ftp://x":                      "must be a node's HTTP address",
			"tenant create acme":                                "already exists",
			"tenant create a_b":                                 "letters, digits and '-'",
			"tenant get ..":                                     "cannot be the name of a tenant",
			"tenant delete public":                              "terrace route default",
			"namespace create prod":                             "write tenant/namespace",
			"namespace create globex/prod":                      "terrace tenant create",
			"namespace list globex":                             "does not exist",
			"namespace get acme/prod/orders":                    "cannot be the name of a namespace",
			"namespace set acme/prod":                           "an argument is missing",
			"namespace set acme/prod retention.size=10 GB":      "quote a value that has a space",
			"namespace set acme/prod a=1 a=2":                   "given twice",
			"namespace set acme/prod retension.time=1d":         "did you mean retention.time?",
			"namespace set acme/nope retention.time=1d":         "terrace namespace create",
			"route add acme/prod":                               "exactly one of",
			"route add --prefix a --prefix b acme/prod":         "exactly one of",
			"route add --pattern ( acme/prod":                   "not a regular expression",
			"route delete --exact nothing":                      "terrace route list",
			`route default ""`:                                  "is not a namespace",
			`apply -f - --prune --yes --tenant ""`:              "--tenant is empty",
			`tenant delete acme --yes --server ""`:              "--server is empty",
			`archive restore cold acme/prod --to ""`:            "--to is empty",
			"route default acme/prod --off":                     "not both",
			"store create cold":                                 "--url is missing",
			"store create cold --url http://127.0.0.1:9000":     "belongs in the endpoint",
			"store create none --url file:///x":                 "means no store",
			"store get ..":                                      `no store ".."`,
			"store delete ../tenants/acme":                      `no store "../tenants/acme"`,
			`store get ""`:                                      "name is empty",
			"topic describe acme/prod":                          "write tenant/namespace/topic",
			"topic describe acme/prod/nope":                     "terrace topic list acme/prod",
			"offload run acme/prod":                             "offload.store=STORE",
			"bookie drain 77":                                   "terrace bookie list",
			"meta add two":                                      "not a node's ID",
			"cluster forget 1":                                  "stop it first",
			"cluster set ledger.replicas=1 ledger.ack-quorum=2": "more than ledger.replicas",
		} {
			o.fails(line, want)
		}
	})
}

func TestTheVersionFlagIsTheCommand(t *testing.T) {
	for _, output := range []string{"table", "json"} {
		if got, want := mustRunOffline(t, "--version", "-o", output), mustRunOffline(t, "version", "-o", output); got != want {
			t.Errorf("--version prints %q, and version %q", got, want)
		}
	}
}

func TestServerComesFromTheFlagThenTheVariable(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.Setenv(serverVariable, "http://127.0.0.7:9680/")
		o.fails("tenant list", "no answer from http://127.0.0.7:9680")
		o.ok("tenant list --server 127.0.0.1:9680", "acme")
	})
}

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\t\u009b\u202e\x7f\U000e0001é"
	operate(t, 1, 1, func(o *operator) {
		_, err := o.brokers[0].Tenancy.Route("default", hostile+"\xff")
		o.check(err)
		o.ok("route add --exact " + hostile + " acme/prod")
		output := o.ok("route seen", `a\x1b[2J\r\n\t\u009b\u202e\x7f\U000e0001é`) + o.ok("route list") + o.ok("route list -o json") +
			o.fails("tenant list --"+hostile) + o.fails("store get "+hostile)
		if i := strings.IndexAny(output, "\x1b\r\t\u009b\u202e\x7f\U000e0001"); i >= 0 {
			o.Errorf("the output has %q", output[i:])
		}
		if match := decoded[admin.Routes](o, "route list").Rules[0].Match; match != hostile {
			o.Errorf("JSON gives back %q", match)
		}
	})
}
