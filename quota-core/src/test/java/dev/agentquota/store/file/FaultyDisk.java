package dev.agentquota.store.file;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.h2.mvstore.DataUtils;
import org.h2.mvstore.SFChunk;

/** Real file access that can simulate a full disk or a stall in the middle of a write. */
final class FaultyDisk implements Supplier<MvStoreFileAccess> {
    volatile boolean isFull;
    volatile int fullAtWriteCount;
    volatile CompletableFuture<Void> stall = CompletableFuture.completedFuture(null);
    final AtomicInteger writeCount = new AtomicInteger();

    @Override
    public MvStoreFileAccess get() {
        return new MvStoreFileAccess() {
            @Override
            protected void writeFully(SFChunk chunk, long position, ByteBuffer bytes) {
                stall.join();
                if (FaultyDisk.this.writeCount.incrementAndGet() == fullAtWriteCount) {
                    isFull = true;
                }
                if (isFull && chunk != null) {
                    super.writeFully(chunk, position, bytes.limit(bytes.limit() / 2));
                    throw DataUtils.newMVStoreException(
                            DataUtils.ERROR_WRITING_FAILED,
                            "Writing failed",
                            new IOException("No space left on device"));
                }
                super.writeFully(chunk, position, bytes);
            }
        };
    }
}
