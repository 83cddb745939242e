package dev.agentquota.llm.internal.finalanswer;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.llm.internal.json.JsonPathTrie;
import dev.agentquota.llm.internal.json.JsonScanner;
import dev.agentquota.llm.internal.json.JsonValue;
import java.io.ByteArrayOutputStream;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/**
 * Sets members of a JSON object by their dotted paths, and leaves every other byte as it is, so that a provider's prompt
 * cache still matches. Each operation scans the document, which suits the one final request of a run.
 */
final class JsonEditor {
    /** @param count the value of a number, or 0 */
    private record Span(int start, int end, boolean isObject, boolean isEmptyObject, long count) {}

    private byte[] json;

    JsonEditor(byte[] json) {
        this.json = json;
    }

    byte[] toBytes() {
        return json;
    }

    boolean hasMember(String path) {
        return findSpan(path) != null;
    }

    /** Returns the number at {@code path}, or 0 if there is none. */
    long getCount(String path) {
        Span span = findSpan(path);
        return span == null ? 0 : span.count;
    }

    /** Sets the member at {@code path} to the JSON text {@code value}, and creates the objects that it lacks. */
    void setMember(String path, String value) {
        Span existing = findSpan(path);
        if (existing != null) {
            replaceRange(existing.start, existing.end, value);
            return;
        }
        int dotIndex = path.lastIndexOf('.');
        String parentPath = path.substring(0, Math.max(0, dotIndex));
        String member = '"' + path.substring(dotIndex + 1) + "\":" + value;
        Span parent = findSpan(parentPath);
        if (parent != null && parent.isObject) {
            replaceRange(parent.end - 1, parent.end - 1, parent.isEmptyObject ? member : "," + member);
        } else if (dotIndex >= 0) {
            setMember(parentPath, "{" + member + "}");
        }
    }

    private void replaceRange(int start, int end, String text) {
        ByteArrayOutputStream edited = new ByteArrayOutputStream(json.length + text.length());
        edited.write(json, 0, start);
        edited.writeBytes(text.getBytes(UTF_8));
        edited.write(json, end, json.length - end);
        json = edited.toByteArray();
    }

    private @Nullable Span findSpan(String path) {
        AtomicReference<@Nullable Span> found = new AtomicReference<>();
        JsonPathTrie<Boolean> paths =
                path.isEmpty() ? JsonPathTrie.of(true) : JsonPathTrie.of(false).addPaths(true, path);
        new JsonScanner<>(paths, (isRequested, value) -> {
                    if (isRequested) {
                        found.set(new Span(
                                (int) value.getStartOffset(),
                                (int) value.getEndOffset(),
                                value.getType() == JsonValue.Type.OBJECT,
                                value.isEmptyObject(),
                                value.parseCount()));
                    }
                })
                .scanChunk(json, 0, json.length);
        return found.get();
    }
}
