package dev.agentquota.store.jdbc;

import com.zaxxer.hikari.HikariDataSource;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;

/** A pool that lets a test rewrite or fail each prepared statement. */
final class InterceptedDataSource extends HikariDataSource {
    interface SqlInterceptor {
        String interceptSql(String sql) throws SQLException;
    }

    volatile SqlInterceptor interceptor = sql -> sql;

    InterceptedDataSource(String url) {
        setJdbcUrl(url);
        setMinimumIdle(0);
    }

    /** Fails every later statement, so that the node is to the database as if it had been killed. */
    void cutOff() {
        interceptor = _ -> {
            throw new SQLException("The connection is cut", "08006");
        };
    }

    void reconnect() {
        interceptor = sql -> sql;
    }

    @Override
    public Connection getConnection() throws SQLException {
        Connection delegate = super.getConnection();
        return (Connection) Proxy.newProxyInstance(
                getClass().getClassLoader(), new Class<?>[] {Connection.class}, (_, method, arguments) -> {
                    if (method.getName().equals("prepareStatement")) {
                        arguments[0] = interceptor.interceptSql((String) arguments[0]);
                    }
                    try {
                        return method.invoke(delegate, arguments);
                    } catch (InvocationTargetException e) {
                        throw e.getCause();
                    }
                });
    }
}
