package dev.agentquota.llm.internal.json;

import org.jspecify.annotations.Nullable;

/**
 * An incremental JSON scanner that reports the values at the paths of a {@link JsonPathTrie}. The input may be split at
 * any byte. The scanner does not validate, never throws, and uses constant memory.
 *
 * <p>A general parser decodes every string, and a prompt consists almost entirely of strings. This scanner only
 * searches for each closing quote, and outside the registered paths only counts brackets.
 */
public final class JsonScanner<F> {
    /** Receives each value when it ends. For an array, it receives each element and then the array itself. */
    public interface Listener<F> {
        void onValue(F field, JsonValue value);
    }

    private static final int MAX_DEPTH = 24;

    /** An open object or array. Instances are reused. */
    private static final class NestingLevel<F> {
        final @Nullable NestingLevel<F> parent;

        @Nullable
        NestingLevel<F> child;

        JsonPathTrie<F> path;
        boolean isArray;
        long startOffset;

        NestingLevel(@Nullable NestingLevel<F> parent, JsonPathTrie<F> path) {
            this.parent = parent;
            this.path = path;
        }
    }

    private final Listener<F> listener;
    private final JsonValue value = new JsonValue();

    /** Consecutive documents are treated as the elements of an array. */
    private final NestingLevel<F> rootLevel;

    private NestingLevel<F> level;
    private int depth;

    /** The path of the next value, or null if that path is not registered. */
    private @Nullable JsonPathTrie<F> path;

    /** The number of open brackets in a value whose path is not registered. */
    private long skipDepth;

    private long scannedByteCount;
    private boolean expectsKey;
    private boolean inString;
    private boolean inLiteral;
    private boolean capturesPrefix;

    /** Whether the previous chunk ended inside a string, with a backslash that escapes the next byte. */
    private boolean pendingEscape;

    public JsonScanner(JsonPathTrie<F> paths, Listener<F> listener) {
        this.listener = listener;
        rootLevel = new NestingLevel<>(null, paths);
        rootLevel.isArray = true;
        level = rootLevel;
        path = paths;
    }

    /** Discards the parse state, so that a malformed document does not affect the next one. */
    public void resetState() {
        level = rootLevel;
        path = rootLevel.path;
        depth = 0;
        skipDepth = 0;
        expectsKey = false;
        inString = false;
        inLiteral = false;
        pendingEscape = false;
    }

    public long getScannedByteCount() {
        return scannedByteCount;
    }

    public boolean isBetweenDocuments() {
        return depth == 0 && skipDepth == 0 && !inString && !inLiteral;
    }

    public void scanChunk(byte[] bytes, int from, int to) {
        long baseOffset = scannedByteCount - from;
        int i = from;
        while (i < to) {
            i = inString
                    ? scanString(bytes, i, to, baseOffset)
                    : skipDepth > 0 ? skipUnmatchedValue(bytes, i, to) : scanStructure(bytes, i, baseOffset);
        }
        scannedByteCount = baseOffset + to;
    }

    private int scanStructure(byte[] bytes, int index, long baseOffset) {
        byte symbol = bytes[index];
        long offset = baseOffset + index;
        switch (symbol) {
            case '"' -> {
                endLiteral(offset);
                startValue(offset);
                inString = true;
                capturesPrefix = expectsKey || path != null;
            }
            case '{', '[' -> openContainer(symbol == '[', offset);
            case '}', ']' -> closeContainer(offset);
            case ',' -> {
                endLiteral(offset);
                expectsKey = !level.isArray;
            }
            case ':', ' ', '\n', '\r', '\t' -> endLiteral(offset);
            default -> {
                if (path != null) {
                    if (!inLiteral) {
                        startValue(offset);
                        inLiteral = true;
                    }
                    value.appendBytes(bytes, index, index + 1);
                }
            }
        }
        return index + 1;
    }

    private int skipUnmatchedValue(byte[] bytes, int from, int to) {
        for (int i = from; i < to; i++) {
            byte symbol = bytes[i];
            if (symbol == '"') {
                inString = true;
                capturesPrefix = false;
                return i + 1;
            } else if (symbol == '{' || symbol == '[') {
                skipDepth++;
            } else if ((symbol == '}' || symbol == ']') && --skipDepth == 0) {
                return i + 1;
            }
        }
        return to;
    }

    private int scanString(byte[] bytes, int from, int to, long baseOffset) {
        int searchStart = pendingEscape ? from + 1 : from;
        int quoteIndex = ByteArrayOperations.indexOf(bytes, searchStart, to, '"');
        while (quoteIndex < to && isEscaped(bytes, searchStart, quoteIndex)) {
            quoteIndex = ByteArrayOperations.indexOfQuote(bytes, quoteIndex + 1, to);
        }
        // A key that lies within one chunk is looked up without a copy.
        boolean isWholeKey = expectsKey && value.prefixLength == 0 && quoteIndex < to;
        if (capturesPrefix && !isWholeKey) {
            value.appendBytes(bytes, from, quoteIndex);
        }
        pendingEscape = quoteIndex == to && isEscaped(bytes, searchStart, to);
        if (quoteIndex == to) {
            return to;
        }
        inString = false;
        if (capturesPrefix && expectsKey) {
            path = isWholeKey
                    ? level.path.findChild(bytes, from, quoteIndex)
                    : level.path.findChild(value.prefix, 0, value.prefixLength);
            expectsKey = false;
        } else if (capturesPrefix) {
            emitValue(path, JsonValue.Type.STRING, baseOffset + quoteIndex + 1);
        }
        return quoteIndex + 1;
    }

    private static boolean isEscaped(byte[] bytes, int from, int index) {
        int backslashStart = index;
        while (backslashStart > from && bytes[backslashStart - 1] == '\\') {
            backslashStart--;
        }
        return (index - backslashStart) % 2 == 1;
    }

    private void openContainer(boolean isArray, long offset) {
        endLiteral(offset);
        if (path == null || depth == MAX_DEPTH) {
            skipDepth = 1;
            return;
        }
        if (level.child == null) {
            level.child = new NestingLevel<>(level, path);
        }
        level = level.child;
        level.path = path;
        level.isArray = isArray;
        level.startOffset = offset;
        depth++;
        expectsKey = !isArray;
    }

    private void closeContainer(long offset) {
        endLiteral(offset);
        NestingLevel<F> closedLevel = level;
        if (closedLevel.parent != null) {
            level = closedLevel.parent;
            depth--;
            value.hasKeys = !expectsKey;
            expectsKey = false;
            path = level.isArray ? level.path : null;
            startValue(closedLevel.startOffset);
            emitValue(closedLevel.path, closedLevel.isArray ? JsonValue.Type.ARRAY : JsonValue.Type.OBJECT, offset + 1);
        }
    }

    /** Makes {@link JsonValue#getCharacterCount} available, at the cost of reading every byte of the matched strings. */
    public void enableCharacterCounting() {
        value.characterCounter = new CharacterCounter();
    }

    private void startValue(long offset) {
        if (value.characterCounter != null) {
            value.characterCounter.reset();
        }
        value.startOffset = offset;
        value.prefixLength = 0;
    }

    private void endLiteral(long offset) {
        if (inLiteral) {
            inLiteral = false;
            emitValue(path, JsonValue.Type.LITERAL, offset);
        }
    }

    private void emitValue(@Nullable JsonPathTrie<F> valuePath, JsonValue.Type type, long endOffset) {
        F field = valuePath == null ? null : valuePath.getField();
        if (field != null) {
            value.type = type;
            value.endOffset = endOffset;
            value.depth = depth;
            listener.onValue(field, value);
        }
    }
}
