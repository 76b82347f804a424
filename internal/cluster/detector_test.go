package cluster

import (
	"testing"
	"time"
)

func TestDetector(t *testing.T) {
	type step func(*detector)
	wait := func(total time.Duration, observerCutOff bool) step {
		return func(d *detector) {
			for range total / heartbeatInterval {
				d.onTick(heartbeatInterval, observerCutOff)
			}
		}
	}
	own := func(c contact) step { return func(d *detector) { d.onContact(c, false) } }
	witness := func(c contact) step { return func(d *detector) { d.onContact(c, true) } }
	stall := func(d *detector) { d.onTick(10*time.Second, false) }
	cutOffFor := func(total time.Duration, observerCutOff bool) step {
		return func(d *detector) {
			for range total / heartbeatInterval {
				d.onContact(contactCutOff, false)
				d.onTick(heartbeatInterval, observerCutOff)
			}
		}
	}
	almost := wait(silenceLimit-heartbeatInterval, false)

	for name, test := range map[string]struct {
		steps []step
		want  verdict
	}{
		"refused by the observer alone":  {[]step{own(contactRefused)}, verdictOpen},
		"refused by a witness too":       {[]step{own(contactRefused), witness(contactRefused)}, verdictFailed},
		"refused, but reached by others": {[]step{own(contactRefused), witness(contactAnswered), almost}, verdictOpen},
		"nearly silent":                  {[]step{witness(contactNone), almost}, verdictOpen},
		"silent":                         {[]step{witness(contactNone), wait(silenceLimit, false)}, verdictFailed},
		"silent as the observer stalls":  {[]step{witness(contactNone), almost, stall, almost}, verdictOpen},
		"silent with the witnesses":      {[]step{wait(silenceLimit, false)}, verdictLonely},
		"long silent with the witnesses": {[]step{wait(lonelyLimit, false)}, verdictAlone},
		"cut off":                        {[]step{cutOffFor(cutOffLimit, false)}, verdictFailed},
		"cut off with the observer":      {[]step{cutOffFor(time.Minute, true), cutOffFor(time.Second, false)}, verdictOpen},
		"answering once":                 {[]step{own(contactAnswered)}, verdictOpen},
		"answering steadily":             {[]step{own(contactAnswered), own(contactAnswered), own(contactAnswered)}, verdictHealthy},
	} {
		d := detector{interval: heartbeatInterval}
		for _, next := range test.steps {
			next(&d)
		}
		if got := d.verdict(true); got != test.want {
			t.Errorf("%s: got verdict %d, want %d", name, got, test.want)
		}
	}
}
