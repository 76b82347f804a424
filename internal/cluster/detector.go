package cluster

import "time"

const (
	heartbeatInterval = 100 * time.Millisecond
	// downHeartbeatInterval is for nodes that are marked down, whose return is less urgent.
	downHeartbeatInterval = 500 * time.Millisecond
	// After witnessDelay of silence, up to maxWitnesses other nodes try too, for witnessTimeout.
	witnessDelay   = 200 * time.Millisecond
	witnessTimeout = 250 * time.Millisecond
	maxWitnesses   = 3
	// silenceLimit condemns a node that a witness cannot reach either.
	silenceLimit = 600 * time.Millisecond
	// cutOffLimit condemns a node that answers, but says that it reaches no etcd or no peer.
	cutOffLimit = 2 * time.Second
	// lonelyLimit condemns a node when no witness answers either. It is the longest of the
	// limits, so that the other nodes act first if it is the observer that is cut off.
	lonelyLimit = 4 * time.Second
	// A tick that is late by stallLimit shows that the observer itself was not running.
	stallLimit = 200 * time.Millisecond
	// answersToRevive is how many answers in a row bring back a node that is marked down.
	answersToRevive = 3
)

// contact is the result of one heartbeat.
type contact string

const (
	contactAnswered contact = "answered"
	contactCutOff   contact = "cut-off" // It answered that it cannot do its work.
	contactRefused  contact = "refused" // Its host says that the process is gone.
	contactNone     contact = "none"
)

// verdict is what one node makes of another.
type verdict int

const (
	verdictOpen    verdict = iota // There is too little evidence either way.
	verdictHealthy                // It keeps answering.
	verdictLonely                 // Neither it nor any witness answers: the fault may be the observer's.
	verdictAlone                  // That has lasted for lonelyLimit.
	verdictFailed
)

// detector judges one node from heartbeats. It does no I/O, and counts only the time in which the
// observer was running.
type detector struct {
	interval time.Duration

	silence time.Duration // Since the node last answered anyone.
	own     contact       // The observer's last failure in this silence, or empty.
	witness contact       // A witness's last failure in this silence, or empty.
	answers int           // Healthy answers since the last doubt.

	cutOff    bool
	cutOffFor time.Duration // How long it has been cut off while the observer was not.
}

// onTick records that time has passed.
func (d *detector) onTick(elapsed time.Duration, observerCutOff bool) {
	if elapsed >= d.interval+stallLimit {
		// The answers may be waiting in the observer's own sockets.
		d.silence, d.cutOffFor = 0, 0
		return
	}
	d.silence += min(elapsed, d.interval)
	if d.silence > d.interval+witnessDelay {
		d.answers = 0
	}
	d.cutOffFor += min(elapsed, d.interval)
	if !d.cutOff || observerCutOff {
		d.cutOffFor = 0
	}
}

// onContact records the result of the observer's own heartbeat, or of a witness's.
func (d *detector) onContact(result contact, byWitness bool) {
	switch {
	case result == contactAnswered || result == contactCutOff:
		d.silence, d.own, d.witness = 0, "", ""
		d.answers++
		if d.cutOff = result == contactCutOff; d.cutOff {
			d.answers = 0
		}
	case byWitness:
		d.witness = result
	default:
		d.own = result
	}
}

// wantsWitnesses reports whether other nodes should be asked to try.
func (d *detector) wantsWitnesses() bool { return d.own != "" || d.silence >= witnessDelay }

// verdict judges the node. With no witness to ask, the observer's word is enough.
func (d *detector) verdict(haveWitnesses bool) verdict {
	switch {
	case d.own == contactRefused && (d.witness == contactRefused || !haveWitnesses),
		d.silence >= silenceLimit && (d.witness != "" || !haveWitnesses),
		d.cutOff && d.cutOffFor >= cutOffLimit:
		return verdictFailed
	case d.silence >= lonelyLimit:
		return verdictAlone
	case d.silence >= silenceLimit:
		return verdictLonely
	case d.answers >= answersToRevive:
		return verdictHealthy
	}
	return verdictOpen
}
