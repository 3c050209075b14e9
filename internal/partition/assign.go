// Package partition decides which worker should own each partition.
//
// It is pure, and its result depends only on the workers' entries in Redis. So workers that read the same entries
// agree, without talking to each other. Workers of different releases run side by side, so the result must never change.
//
// There are two steps. The W workers get the positions 0 to W-1, and each position gets its partitions. A new worker gets the
// last position, which takes only what it must from the others. When a worker leaves, the last one takes over its position. So a leave
// moves two shares: that of the worker that left, and that of the last position.
package partition

import (
	"cmp"
	"slices"
)

// NoPosition is the position of a worker that has not had one yet.
const NoPosition = -1

// A Worker is the entry of one call of Partitions.Run.
type Worker struct {
	ID string
	// Fence orders the entries by age.
	Fence int64
	// Position is the one that the worker had when it wrote the entry. It keeps that if it can.
	Position int
	// Partitions is how many partitions it knows of. It can own only those.
	Partitions int
}

// Arrange returns the workers in the order of their positions. Of several entries with one ID, the latest counts.
//
// A worker whose position differs from that in its entry should write a new entry. That does not change the result,
// but without it a later leave would shift all such workers by one position.
func Arrange(entries []Worker) []Worker {
	entries = slices.SortedFunc(slices.Values(entries), func(a, b Worker) int { return cmp.Compare(a.Fence, b.Fence) })
	latest := map[string]int64{}
	for _, w := range entries {
		latest[w.ID] = w.Fence
	}
	workers := slices.DeleteFunc(entries, func(w Worker) bool { return w.Fence != latest[w.ID] })

	arranged := make([]Worker, len(workers))
	taken := make([]bool, len(workers))
	var others []Worker
	for _, w := range workers {
		if w.Position >= 0 && w.Position < len(workers) && !taken[w.Position] {
			arranged[w.Position] = w
			taken[w.Position] = true
		} else {
			others = append(others, w)
		}
	}
	for position := range arranged {
		if !taken[position] {
			arranged[position] = others[0]
			others = others[1:]
		}
	}
	return arranged
}

// Assign takes the result of [Arrange], and returns the ID of the owner of each partition that some worker knows of.
//
// Workers may disagree about the number of partitions, as during a deployment. Each range of partitions
// is then spread evenly over the workers that know of it.
func Assign(arranged []Worker) (owners []string) {
	workers := slices.Clone(arranged)
	for {
		workers = slices.DeleteFunc(workers, func(w Worker) bool { return w.Partitions <= len(owners) })
		if len(workers) == 0 {
			return owners
		}
		end := slices.MinFunc(workers, func(a, b Worker) int { return cmp.Compare(a.Partitions, b.Partitions) }).Partitions
		owners = append(owners, spread(end-len(owners), workers)...)
	}
}

type share struct {
	owner      string
	partitions []int
}

// spread returns the owners of n partitions. The first worker starts with all of them.
// Each further worker then takes its share, one partition at a time from whoever has the most.
func spread(n int, workers []Worker) []string {
	first := share{owner: workers[0].ID}
	for p := range n {
		first.partitions = append(first.partitions, p)
	}
	// The sizes of the shares differ by at most one, and the larger ones are at the front.
	shares := []share{first}
	for _, w := range workers[1:] {
		added := share{owner: w.ID}
		for range n / (len(shares) + 1) {
			largest := shares[0]
			last := len(largest.partitions) - 1
			added.partitions = append(added.partitions, largest.partitions[last])
			largest.partitions = largest.partitions[:last]
			shares = append(shares[1:], largest)
		}
		shares = append(shares, added)
	}

	owners := make([]string, n)
	for _, s := range shares {
		for _, p := range s.partitions {
			owners[p] = s.owner
		}
	}
	return owners
}
