package dev.agentquota.aop.selfcall;

import java.util.BitSet;

/**
 * Tracks which local variable and operand stack slots definitely hold the bean. A long or a double occupies two slots.
 */
final class BytecodeFrame {
    private final BitSet locals;
    private final BitSet stack;
    private int depth;

    BytecodeFrame(BitSet locals) {
        this((BitSet) locals.clone(), new BitSet(), 0);
    }

    private BytecodeFrame(BitSet locals, BitSet stack, int depth) {
        this.locals = locals;
        this.stack = stack;
        this.depth = depth;
    }

    BytecodeFrame copy() {
        return new BytecodeFrame((BitSet) locals.clone(), (BitSet) stack.clone(), depth);
    }

    /** Returns the frame on entry to an exception handler. */
    BytecodeFrame createHandlerFrame() {
        return new BytecodeFrame((BitSet) locals.clone(), new BitSet(), 1);
    }

    /** Merges the frame of another path to the same instruction, and returns whether this frame changed. */
    boolean intersectWith(BytecodeFrame other) {
        if (depth != other.depth) {
            throw new IllegalStateException("Stack depths differ at a merge point: " + depth + " and " + other.depth);
        }
        int previousCount = locals.cardinality() + stack.cardinality();
        locals.and(other.locals);
        stack.and(other.stack);
        return locals.cardinality() + stack.cardinality() < previousCount;
    }

    void push(boolean isBean) {
        stack.set(depth++, isBean);
    }

    /** Pops the top slots and returns them, with the deepest as bit 0. */
    BitSet pop(int slotCount) {
        BitSet top = stack.get(depth - slotCount, depth);
        adjustDepth(-slotCount);
        return top;
    }

    /** Pushes {@code delta} slots that do not hold the bean, or pops slots if {@code delta} is negative. */
    void adjustDepth(int delta) {
        depth += delta;
        if (delta < 0) {
            stack.clear(depth, depth - delta);
        }
    }

    void loadLocal(int localIndex, int slotCount) {
        push(locals.get(localIndex));
        adjustDepth(slotCount - 1);
    }

    void storeLocal(int localIndex, int slotCount) {
        locals.clear(localIndex, localIndex + slotCount);
        locals.set(localIndex, pop(slotCount).get(0));
    }

    /** Copies the top {@code slotCount} slots and inserts the copy {@code skipCount} slots below them. */
    void duplicateSlots(int slotCount, int skipCount) {
        BitSet top = pop(slotCount + skipCount);
        for (int i = 0; i < slotCount; i++) {
            push(top.get(skipCount + i));
        }
        for (int i = 0; i < slotCount + skipCount; i++) {
            push(top.get(i));
        }
    }
}
