package hold

import "container/heap"

// A heapItem knows its own position, so that it can be removed or moved in O(log n).
type heapItem[T comparable] interface {
	comparable
	before(other T) bool
	setPosition(int) // from 1; 0 when it leaves the heap
}

// indexedHeap is a [heap.Interface]. Its first item comes before all others.
type indexedHeap[T heapItem[T]] []T

func (h *indexedHeap[T]) add(item T)          { heap.Push(h, item) }
func (h *indexedHeap[T]) remove(position int) { heap.Remove(h, position-1) }

func (h indexedHeap[T]) Len() int           { return len(h) }
func (h indexedHeap[T]) Less(i, j int) bool { return h[i].before(h[j]) }

func (h indexedHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].setPosition(i + 1)
	h[j].setPosition(j + 1)
}

func (h *indexedHeap[T]) Push(item any) {
	*h = append(*h, item.(T))
	item.(T).setPosition(len(*h))
}

func (h *indexedHeap[T]) Pop() any {
	var none T
	last := len(*h) - 1
	item := (*h)[last]
	item.setPosition(0)
	(*h)[last] = none
	*h = (*h)[:last]
	return item
}
