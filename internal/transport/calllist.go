package transport

// A callList is a doubly linked list. The links are in the calls, so that adding one allocates nothing.
type callList struct {
	front, back *Call
	len         int
}

// links are a call's place in a callList.
type links struct {
	list       *callList // nil if it is in none
	prev, next *Call
}

func (l *callList) pushBack(c *Call)  { l.insert(c, l.back, nil) }
func (l *callList) pushFront(c *Call) { l.insert(c, nil, l.front) }

func (l *callList) insert(c, prev, next *Call) {
	c.links.list = l
	l.join(prev, c)
	l.join(c, next)
	l.len++
}

func (l *callList) remove(c *Call) {
	l.join(c.links.prev, c.links.next)
	c.links = links{}
	l.len--
}

// join makes two calls neighbours. nil stands for an end of the list.
func (l *callList) join(prev, next *Call) {
	if prev == nil {
		l.front = next
	} else {
		prev.links.next = next
	}
	if next == nil {
		l.back = prev
	} else {
		next.links.prev = prev
	}
}

// An expiryHeap has renewals, with the one whose hold expires soonest at index 0. It implements [heap.Interface].
type expiryHeap []*Call

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].Expires.Before(h[j].Expires) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex = i
	h[j].heapIndex = j
}

func (h *expiryHeap) Push(call any) {
	c := call.(*Call)
	c.heapIndex = len(*h)
	*h = append(*h, c)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return c
}
