package dev.agentquota.llm.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.OutputStream;

/**
 * An edit that replaces the bytes from {@code start} to {@code end} with the ASCII {@code text} while a body is
 * written.
 */
public record BodySplice(long start, long end, String text) {

    /** Returns the change in the body length, in bytes. */
    public long getLengthDelta() {
        return text.length() - (end - start);
    }

    public RepeatableBody applyTo(RepeatableBody body) {
        return out -> body.writeTo(new OutputStream() {
            private long inputOffset;

            @Override
            public void write(int singleByte) throws IOException {
                write(new byte[] {(byte) singleByte}, 0, 1);
            }

            @Override
            public void write(byte[] bytes, int offset, int length) throws IOException {
                int lengthBeforeSplice = (int) Math.max(0, Math.min(length, start - inputOffset));
                int resumeIndex = (int) Math.max(0, Math.min(length, end - inputOffset));
                out.write(bytes, offset, lengthBeforeSplice);
                if (inputOffset <= start && start < inputOffset + length) {
                    out.write(text.getBytes(UTF_8));
                }
                out.write(bytes, offset + resumeIndex, length - resumeIndex);
                inputOffset += length;
            }
        });
    }
}
