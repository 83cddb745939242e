package dev.agentquota.llm.internal.wire;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;

/** A request body that can be written any number of times. */
@FunctionalInterface
public interface RepeatableBody {
    void writeTo(OutputStream out) throws IOException;

    static RepeatableBody of(byte[] bytes) {
        return out -> out.write(bytes);
    }

    /** Copies the body to an array. */
    default byte[] toBytes() {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try {
            writeTo(bytes);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }
}
