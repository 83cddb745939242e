package dev.agentquota.store.file;

import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/** A {@link FileStore}'s directory cannot be used. The message gives the cause and the fix. */
public final class FileStoreException extends IllegalStateException {
    private static final long serialVersionUID = 1L;

    private final String clientMessage;

    private FileStoreException(Path directory, String problem, String fix, @Nullable Throwable cause) {
        super("The quota directory " + directory + " " + problem + ". " + fix, cause);
        clientMessage = "the quota directory " + problem.replace(directory.toString(), ".");
    }

    /** Returns the problem without the path, because a refusal may be shown to a client. */
    String getClientMessage() {
        return clientMessage;
    }

    static FileStoreException forLockedDirectory(Path directory) {
        return new FileStoreException(
                directory,
                "is in use by another running application",
                "Stop that application, give each application its own directory, or share the limits through the jdbc or redis store",
                null);
    }

    static FileStoreException forDamage(Path directory, String detail, @Nullable Throwable cause) {
        return new FileStoreException(
                directory,
                "is damaged: " + detail,
                "Restore the whole directory from a backup, or move it away to start with no spend, credit, ledger or overrides",
                cause);
    }

    static FileStoreException forNewerFormat(Path directory, int format) {
        return new FileStoreException(directory, "is in format " + format, "Run the later release that wrote it", null);
    }

    static FileStoreException forWriteFailure(Path directory, Throwable cause) {
        return new FileStoreException(
                directory,
                "cannot be written: " + getRootCause(cause),
                "Free space on its disk, let this user write there, or choose another directory",
                cause);
    }

    private static Throwable getRootCause(Throwable error) {
        return error.getCause() == null ? error : getRootCause(error.getCause());
    }
}
