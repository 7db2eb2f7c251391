"""A folder with every kind of state in mid-window, and what the release that wrote it answers when the feed goes on.

`make` writes an archive, which is named for its format, and `resume` goes on with a folder of it. An archive has:

    *.sql                       what made the folders
    feeds/                      what the ingress port gets next, one connection for each file, in order of name
    appended/                   what each followed file gains next
    stopped/, killed/
        data/, files/           the server's --data and --files
        far_ends.json           what the brokers and PostgreSQL remembered
        answers.json            the recording
"""
