package releasetest

import (
	"testing"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestMain(m *testing.M) { locktest.Main(m.Run) }

// A scenario is a test in which workers of two builds use the same lock.
type scenario func(f *fleet, a, b build)

func TestReleases(t *testing.T) {
	locktest.OnlyIfLong(t)
	redistest.Binary(t) // Without a server, skip before building.
	all := buildAll(t)

	server := deployment{t: t, name: "server", newFleet: newServerFleet}
	for _, b := range []build{all.format1, all.format2, all.current} {
		server.run("origin/"+b.name, func(f *fleet) { checkOrigin(f, b) })
	}
	server.runOneWay(format1ThinScenarios, all.format1, all.current)

	cluster := deployment{t: t, name: "cluster", newFleet: startSharedCluster(t).newFleet}
	for _, d := range []deployment{server, cluster} {
		for _, release := range []build{all.format1, all.format2} {
			d.runBothWays(commonScenarios(), release, all.current)
			d.runOneWay(contentionScenarios(), release, all.current)
		}
		d.runOneWay(format1Scenarios, all.format1, all.current)
		d.runOneWay(optionContentionScenarios, all.format1, all.current)
		d.runBothWays(format2Scenarios, all.format2, all.current)
		d.runOneWay(additionScenarios, all.format2, all.current)
		d.runBothWays(optionContentionScenarios, all.format2, all.current)
		d.run("all builds/contention", func(f *fleet) { contend(f, mixedKinds, all.format1, all.format2, all.current) })
	}
}

// A deployment runs parallel subtests on one kind of Redis: a single server or a Cluster.
type deployment struct {
	t        *testing.T
	name     string
	newFleet func(*testing.T) *fleet
}

func (d deployment) run(name string, test func(*fleet)) {
	d.t.Run(d.name+"/"+name, func(t *testing.T) {
		t.Parallel()
		test(d.newFleet(t))
	})
}

// runOneWay runs each scenario with a as its first build and b as its second.
func (d deployment) runOneWay(scenarios map[string]scenario, a, b build) {
	for name, test := range scenarios {
		d.run(a.name+","+b.name+"/"+name, func(f *fleet) { test(f, a, b) })
	}
}

// runBothWays runs each scenario twice, so that each build has each role.
func (d deployment) runBothWays(scenarios map[string]scenario, a, b build) {
	d.runOneWay(scenarios, a, b)
	d.runOneWay(scenarios, b, a)
}
