package differential

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Neither server requires a login, so these compare the refusal of SASL, and the APIs that manage users and quotas.

func sasl(s *script) {
	s.each(kmsg.SASLHandshake, fields{}, fields{"Mechanism": "PLAIN"}, fields{"Mechanism": "odd"})
	s.send(kmsg.SASLAuthenticate, fields{"SASLAuthBytes": []byte("\x00alice\x00secret")})
}

func upsertionOf(user string) fields {
	return fields{
		"Deletions": nil, "Name": user, "Mechanism": 1, "Iterations": 4096,
		"Salt": bytes.Repeat([]byte("s"), 16), "SaltedPassword": bytes.Repeat([]byte("p"), 32),
	}
}

func scramUsers(s *script) {
	user := s.name("u")
	describe := func() {
		s.each(kmsg.DescribeUserSCRAMCredentials, fields{"Name": user}, fields{}, fields{"Users": nil}, fields{"Users": []fields{{}, {}}})
	}
	describe()
	s.each(kmsg.AlterUserSCRAMCredentials, upsertionOf(user),
		fields{"Name": ""}, fields{"Mechanism": 0}, fields{"Mechanism": 9}, fields{"Iterations": 4095}, fields{"Iterations": 1 << 20},
		fields{}, fields{"Mechanism": 2, "Iterations": 8192, "SaltedPassword": bytes.Repeat([]byte("p"), 64)})
	describe()
	for _, mechanism := range []int{9, 1, 1, 2} {
		s.send(kmsg.AlterUserSCRAMCredentials, fields{"Upsertions": nil, "Name": user, "Mechanism": mechanism})
		describe()
	}
}

func quotaOf(kind, name any) fields {
	return fields{"Type": kind, "Name": name, "Key": "producer_byte_rate", "Value": 1e9}
}

func clientQuotas(s *script) {
	client := s.name("c")
	describe := func() {
		s.each(kmsg.DescribeClientQuotas, fields{"EntityType": "client-id", "Match": client},
			fields{}, fields{"Strict": true}, fields{"Match": nil, "MatchType": 1}, fields{"Match": nil, "MatchType": 2}, fields{"Match": nil},
			fields{"EntityType": "user"}, fields{"EntityType": "odd"}, fields{"Components": nil}, fields{"Components": []fields{{}, {}}})
	}
	describe()
	s.each(kmsg.AlterClientQuotas, quotaOf("client-id", client),
		fields{"ValidateOnly": true}, fields{"Type": "odd"}, fields{"Key": "odd"}, fields{"Value": -1.0}, fields{"Value": 1.5},
		fields{"Ops": []fields{{}, {}}}, fields{}, fields{"Key": "consumer_byte_rate"}, fields{"Key": "request_percentage", "Value": 500.5})
	describe()
	for _, key := range []string{"producer_byte_rate", "producer_byte_rate", "consumer_byte_rate", "request_percentage"} {
		s.send(kmsg.AlterClientQuotas, quotaOf("client-id", client), fields{"Key": key, "Remove": true})
		describe()
	}
}
