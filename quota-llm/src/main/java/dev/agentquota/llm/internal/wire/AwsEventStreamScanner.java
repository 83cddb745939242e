package dev.agentquota.llm.internal.wire;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import dev.agentquota.llm.internal.json.JsonScanner;
import java.nio.ByteBuffer;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Passes on the payloads of an AWS event stream ({@code application/vnd.amazon.eventstream}). A message is its total length, the
 * length of its headers, a checksum, the headers, the payload and another checksum. Each number has four bytes.
 */
final class AwsEventStreamScanner {
    private static final int PRELUDE_BYTES = 12;
    private static final int CHECKSUM_BYTES = 4;
    private static final int MAX_HEADER_BYTES = 256;
    private static final Pattern EXCEPTION_TYPE = Pattern.compile(":exception-type(?s:...)(\\w+)");

    private final JsonScanner<ResponseField> payloadScanner;
    private final Consumer<String> exceptionListener;

    /** The prelude and the first bytes of the headers. */
    private final byte[] head = new byte[PRELUDE_BYTES + MAX_HEADER_BYTES];

    /** The offset in the current message. */
    private long offset;

    AwsEventStreamScanner(JsonScanner<ResponseField> payloadScanner, Consumer<String> exceptionListener) {
        this.payloadScanner = payloadScanner;
        this.exceptionListener = exceptionListener;
    }

    void scanChunk(byte[] bytes, int from, int to) {
        for (int i = from; i < to; ) {
            // Until the prelude is complete, its numbers are those of the previous message and are not used.
            long payloadStart = PRELUDE_BYTES + readLength(4);
            long payloadEnd = Math.max(payloadStart, readLength(0) - CHECKSUM_BYTES);
            long sectionEnd = offset < PRELUDE_BYTES
                    ? PRELUDE_BYTES
                    : offset < payloadStart
                            ? payloadStart
                            : offset < payloadEnd ? payloadEnd : payloadEnd + CHECKSUM_BYTES;
            int count = (int) Math.min(to - i, sectionEnd - offset);
            if (offset < payloadStart && offset < head.length) {
                System.arraycopy(bytes, i, head, (int) offset, Math.min(count, head.length - (int) offset));
            } else if (offset >= payloadStart && offset < payloadEnd) {
                payloadScanner.scanChunk(bytes, i, i + count);
            }
            i += count;
            offset += count;
            if (offset == payloadEnd + CHECKSUM_BYTES) {
                endMessage((int) Math.min(payloadStart, head.length));
            }
        }
    }

    private long readLength(int index) {
        return Integer.toUnsignedLong(ByteBuffer.wrap(head).getInt(index));
    }

    private void endMessage(int headLength) {
        Matcher exception = EXCEPTION_TYPE.matcher(new String(head, 0, headLength, ISO_8859_1));
        if (exception.find()) {
            exceptionListener.accept(exception.group(1));
        }
        payloadScanner.resetState();
        offset = 0;
    }
}
