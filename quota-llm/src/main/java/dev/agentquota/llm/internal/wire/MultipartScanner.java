package dev.agentquota.llm.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.llm.internal.json.ByteArrayOperations;
import java.io.ByteArrayOutputStream;
import java.util.Arrays;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reports the parts of a {@code multipart/form-data} body as it is written. It keeps only the first bytes of each part. */
final class MultipartScanner {
    /** Receives each part when it ends. */
    interface Listener {
        /** Receives a part whose content starts with {@code head} and has {@code length} bytes. */
        void onPart(String name, boolean isFile, byte[] head, long length);
    }

    private enum State {
        FIRST_LINE,
        HEADERS,
        CONTENT
    }

    private static final int MAX_HEAD_BYTES = 2048;
    private static final byte[] END_OF_HEADERS = "\r\n\r\n".getBytes(UTF_8);
    private static final Pattern PART_NAME = Pattern.compile("(?i);\\s*name=\"?([^\";\\r]*)");

    private final Listener listener;
    private final ByteArrayOutputStream head = new ByteArrayOutputStream();
    private State state = State.FIRST_LINE;

    /** The bytes that end the current section. Each starts with a carriage return. */
    private byte[] terminator = "\r\n".getBytes(UTF_8);

    private byte[] delimiter = {};
    private int matchedLength;
    private long sectionLength;
    private String partHeaders = "";

    MultipartScanner(Listener listener) {
        this.listener = listener;
    }

    void scanChunk(byte[] bytes, int from, int to) {
        for (int start = from, end; start < to; start = end) {
            end = matchedLength == 0 ? ByteArrayOperations.indexOf(bytes, start, to, '\r') : start;
            if (end < to) {
                byte current = bytes[end++];
                matchedLength = current == terminator[matchedLength] ? matchedLength + 1 : current == '\r' ? 1 : 0;
            }
            head.write(bytes, start, Math.min(end - start, MAX_HEAD_BYTES - head.size()));
            sectionLength += end - start;
            if (matchedLength == terminator.length) {
                endSection();
            }
        }
    }

    private void endSection() {
        long length = sectionLength - terminator.length;
        byte[] content = Arrays.copyOf(head.toByteArray(), (int) Math.min(length, MAX_HEAD_BYTES));
        switch (state) {
            case FIRST_LINE -> delimiter = ("\r\n" + new String(content, UTF_8).strip()).getBytes(UTF_8);
            case HEADERS -> partHeaders = new String(content, UTF_8);
            case CONTENT -> {
                Matcher name = PART_NAME.matcher(partHeaders);
                if (name.find()) {
                    listener.onPart(
                            name.group(1),
                            partHeaders.contains("filename") || name.group(1).equals("file"),
                            content,
                            length);
                }
            }
        }
        state = state == State.HEADERS ? State.CONTENT : State.HEADERS;
        terminator = state == State.CONTENT ? delimiter : END_OF_HEADERS;
        head.reset();
        matchedLength = 0;
        sectionLength = 0;
    }
}
